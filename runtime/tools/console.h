// What the command-line tools share.
#pragma once

#include "runtime/tools/command_line.h"
#include "runtime/train/trainer.h"

namespace lockstep {

// On standard error, a line each.
void print_notes(const std::vector<std::string>& notes);

// Progress goes to standard output.
TrainingOptions console_options();

// Runs `command` on the arguments after the program's name, prints its error, and returns the exit
// status. Under a launcher, only the first process prints.
int run_main(int count, char** values, absl::Status (*command)(const Arguments&)) noexcept;

}  // namespace lockstep

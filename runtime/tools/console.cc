#include "runtime/tools/console.h"

#include <iostream>

#include <unistd.h>

#include "absl/strings/str_join.h"

namespace lockstep {

bool asks_for_help(const Arguments& arguments) {
  return std::ranges::any_of(arguments, [](const std::string& argument) {
    return argument == "--help" || argument == "-h";
  });
}

void note_inert_keys(const Job& job) {
  if (!job.inert_keys.empty()) {
    std::cerr << "note: these keys cannot change the result here, and are not used: "
              << absl::StrJoin(job.inert_keys, ", ") << "\n";
  }
}

TrainingOptions console_options() { return {std::cout, isatty(STDOUT_FILENO) != 0, {}}; }

int run_main(int count, char** values, absl::Status (*command)(const Arguments&)) noexcept {
  try {
    const absl::Status status = command(Arguments(values + 1, values + count));
    if (!status.ok()) {
      std::cerr << status.message() << "\n";
    }
    return exit_status(status);
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << error.what() << "\n";
    return 1;
  }
}

}  // namespace lockstep

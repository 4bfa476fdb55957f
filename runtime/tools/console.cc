#include "runtime/tools/console.h"

#include <csignal>
#include <cstdio>
#include <iostream>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/cuda/back_end.h"
#include "runtime/python/caller.h"
#include "runtime/transport/exceptions.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

// Else the first file that is opened would take a closed stream's number, and get the log.
void hold_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) {
      open("/dev/null", O_RDONLY);
    }
  }
}

// For an exception on a thread that catches none.
[[noreturn]] void end_by_exception() {
  if (std::current_exception() == nullptr) {
    std::abort();
  }
  Processes::abort(catching([]() -> absl::Status { throw; }));
}

absl::Status check_output_is_whole() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) {
    return absl::OkStatus();
  }
  return failure(
      "standard output: could not all be written, although the command has finished.\n  Send it to "
      "a disk with free space, or to a program that reads to the end.");
}

absl::Status join_and_run(const Arguments& arguments, absl::Status (*command)(const Arguments&)) {
  hold_closed_streams();
  caller::stop_with_it();
  cuda::prepare_environment();
  // A write past the limit on file sizes then fails like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // These two must work where MPI does not.
  if (!asks_for_help(arguments) && std::ranges::count(arguments, "--version") == 0) {
    RETURN_IF_ERROR(Processes::current().join());
  }
  if (Processes::current().index() != 0) {
    std::cout.setstate(std::ios::failbit);
    std::cerr.setstate(std::ios::failbit);
  }
  RETURN_IF_ERROR(command(arguments));
  return check_output_is_whole();
}

}  // namespace

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) {
    std::cerr << "note: " << note << "\n";
  }
}

TrainingOptions console_options() {
  // mpirun gives its processes a terminal even when its own output goes to a file.
  return {
      std::cout, isatty(STDOUT_FILENO) != 0 && Processes::current().count() == 1, {}, true, true};
}

int run_main(int count, char** values, absl::Status (*command)(const Arguments&)) noexcept {
  std::set_terminate(end_by_exception);
  Processes& processes = Processes::current();
  const absl::Status status = processes.conclude(
      catching([&] { return join_and_run(Arguments(values + 1, values + count), command); }));
  if (!status.ok() && !caller::tell("error", std::string(status.message()))) {
    std::cerr << status.message() << "\n";
  }
  std::cout << std::flush;
  processes.leave();
  return exit_status(status);
}

}  // namespace lockstep

#include "runtime/tools/console.h"

#include <csignal>
#include <iostream>

#include <unistd.h>

#include "runtime/cuda/back_end.h"
#include "runtime/job/remarks.h"
#include "runtime/python/caller.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

absl::Status join_and_run(const Arguments& arguments, absl::Status (*command)(const Arguments&)) {
  try {
    caller::stop_with_it();
    cuda::prepare_environment();
    // A write past the limit on file sizes then fails like one to a full disk.
    std::signal(SIGXFSZ, SIG_IGN);
    RETURN_IF_ERROR(Processes::current().join());
    if (Processes::current().index() != 0) {
      std::cout.setstate(std::ios::failbit);
      std::cerr.setstate(std::ios::failbit);
    }
    return command(arguments);
  } catch (const std::exception& error) {
    return failure("internal error: ", error.what());
  }
}

}  // namespace

void print_notes(const Job& job) {
  for (const std::string& remark : remarks_on(job)) {
    std::cerr << "note: " << remark << "\n";
  }
}

TrainingOptions console_options() {
  // mpirun gives its processes a terminal even when its own output goes to a file.
  return {
      std::cout, isatty(STDOUT_FILENO) != 0 && Processes::current().count() == 1, {}, true, true};
}

int run_main(int count, char** values, absl::Status (*command)(const Arguments&)) noexcept {
  Processes& processes = Processes::current();
  const absl::Status status =
      processes.conclude(join_and_run(Arguments(values + 1, values + count), command));
  if (!status.ok() && !caller::tell("error", std::string(status.message()))) {
    std::cerr << status.message() << "\n";
  }
  std::cout << std::flush;
  processes.leave();
  return exit_status(status);
}

}  // namespace lockstep

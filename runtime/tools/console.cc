#include "runtime/tools/console.h"

#include <csignal>
#include <iostream>

#include <unistd.h>

#include "absl/strings/str_join.h"

#include "runtime/cuda/back_end.h"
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
  if (!job.inert_keys.empty()) {
    std::cerr << "note: these keys cannot change the result here, and are not used: "
              << absl::StrJoin(job.inert_keys, ", ") << "\n";
  }
  if (!job.train_dataset_path.empty() && !job.dataset_name_or_path.empty()) {
    std::cerr << "note: " << job.settings.cite("dataset_name_or_path")
              << " is not used, as train_dataset_path wins over it.\n";
  }
  const auto note_if = [&](bool applies, const char* key, const char* text) {
    if (applies && job.settings.has(key)) {
      std::cerr << "note: " << job.settings.cite(key) << text << "\n";
    }
  };
  note_if(job.sharding.empty() && job.sharding_parallel_degree > 1, "sharding_parallel_degree",
          " gives plain data parallelism, as sharding is not set.");
  note_if(job.label_smoothing != 0 && job.loss_type != "sigmoid" && job.loss_type != "simpo",
          "label_smoothing", " has no part in this loss_type.");
  note_if(job.task != "dpo" && !job.has_own_loss(), "loss_type",
          " has no effect, as the task is not DPO.");
  note_if(!job.recompute && job.recompute_granularity != "full", "recompute_granularity",
          " has no effect, as recompute is not set.");
  note_if(job.is_exact() && !job.amp_master_grad, "amp_master_grad",
          " has no effect under exact numerics, where gradients are 64-bit integers.");
  if (job.min_learning_rate > job.learning_rate && job.lr_scheduler_type != "constant") {
    std::cerr << "note: " << job.settings.cite("min_learning_rate")
              << " is above learning_rate, so the rate will rise and not decay.\n";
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

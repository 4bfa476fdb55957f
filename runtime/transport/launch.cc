#include "runtime/transport/launch.h"

#include <cstdlib>

#include <unistd.h>

#include "absl/strings/numbers.h"

namespace lockstep {
namespace {

constexpr char kSlurmTasks[] = "SLURM_STEP_NUM_TASKS";

// Negative if it is not set.
int number_in(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  int number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : -1;
}

// `srun --pty bash` leaves a task's variables in the shell, but the other tasks do not run what is
// typed there. A launcher that is started from that shell gives its processes no terminal to read.
bool is_typed_into_slurm_shell() {
  return number_in("SLURM_PTY_PORT") >= 0 && isatty(STDIN_FILENO) != 0;
}

}  // namespace

Launch find_launch() {
  using enum MpiLibrary::Family;
  if (const int count = number_in("OMPI_COMM_WORLD_SIZE"); count > 0) {
    return {count, kOpenMpi};
  }
  if (is_typed_into_slurm_shell()) {
    return {};
  }
  if (const int count = number_in("PMI_SIZE"); count > 0) {
    return {count, kMpich};
  }
  // Every task of srun has the first variable, and only --mpi=pmix adds the second.
  if (const int count = number_in(kSlurmTasks); count > 0 && number_in("PMIX_RANK") >= 0) {
    return {count, kOpenMpi};
  }
  return {};
}

absl::StatusOr<std::string> check_unconnected_tasks() {
  const int tasks = number_in(kSlurmTasks);
  if (tasks <= 1 || find_launch().count > 0 || is_typed_into_slurm_shell()) {
    return "";
  }
  const std::string cause = absl::StrCat("Slurm started ", tasks, " tasks without MPI, so ");
  if (const int task = number_in("SLURM_PROCID"); task > 0) {
    return refusal(cause, "task ", task,
                   " would repeat the run of task 0.\n  Use srun --mpi=pmix. ",
                   "If each task has a job of its own, unset ", kSlurmTasks, ".");
  }
  return absl::StrCat("note: ", cause,
                      "this one runs alone. srun --mpi=pmix makes them the ranks of one run.\n");
}

}  // namespace lockstep

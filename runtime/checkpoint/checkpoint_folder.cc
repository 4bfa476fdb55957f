#include "runtime/checkpoint/checkpoint_folder.h"

#include "absl/strings/numbers.h"

#include "runtime/checkpoint/output_folder.h"
#include "runtime/io/file.h"

namespace lockstep {

namespace fs = std::filesystem;

fs::path checkpoint_path(const fs::path& folder, int64_t step) {
  return folder / absl::StrCat("checkpoint-", step);
}

fs::path incomplete_path(const fs::path& checkpoint) { return checkpoint.string() + ".incomplete"; }

std::vector<int64_t> list_checkpoints(const fs::path& folder) {
  std::vector<int64_t> steps;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (int64_t step = 0; absl::SimpleAtoi(name.substr(name.find('-') + 1), &step) &&
                          entry.path() == checkpoint_path(folder, step)) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater<>());
  return steps;
}

absl::StatusOr<std::vector<fs::path>> find_checkpoints_to_resume(
    const KeyGroups<OutputKeys, RunKeys>& job) {
  const FlagOrPath& wish = job.resume_from_checkpoint;
  if (!wish.path.empty()) {
    const std::optional<fs::path> found = find_input(job, wish.path);
    if (!found) {
      return refusal(job.settings.cite("resume_from_checkpoint"), " does not exist. ",
                     describe_search(job), "\n  Name a checkpoint-<step> folder.");
    }
    // Past any link, so that the run's other checkpoints lie beside it.
    std::error_code ignored;
    return std::vector{fs::canonical(*found, ignored)};
  }
  std::vector<fs::path> all;
  const bool is_asked_for = job.settings.has("resume_from_checkpoint");
  if (wish.flag && (is_asked_for || (job.do_train && !job.overwrite_output_dir))) {
    for (const int64_t step : list_checkpoints(output_folder(job))) {
      all.push_back(checkpoint_path(output_folder(job), step));
    }
  }
  return all;
}

absl::StatusOr<RunState> read_run_state(const fs::path& checkpoint) {
  const absl::StatusOr<std::string> text = read_file(checkpoint / kStateFile);
  if (!text.ok()) {
    return failure((checkpoint / kStateFile).string(), " cannot be read");
  }
  return parse_run_state(*text, checkpoint / kStateFile);
}

std::optional<RunState> read_first_state(const std::vector<fs::path>& checkpoints) {
  for (const fs::path& checkpoint : checkpoints) {
    if (absl::StatusOr<RunState> state = read_run_state(checkpoint); state.ok()) {
      return *std::move(state);
    }
  }
  return std::nullopt;
}

void keep_batch_of_checkpoint(Job& job) {
  const auto checkpoints = find_checkpoints_to_resume(job);
  for (const fs::path& checkpoint : checkpoints.value_or(std::vector<fs::path>())) {
    if (const auto state = read_run_state(checkpoint); state.ok() && job.global_batch_size == 0) {
      job.global_batch_size = state->global_batch_size;
      job.settings.by_key["global_batch_size"] = {"global_batch_size", job.global_batch_size,
                                                  checkpoint / kStateFile};
    }
  }
}

void delete_checkpoint(const fs::path& checkpoint) {
  fs::remove_all(incomplete_path(checkpoint));
  fs::rename(checkpoint, incomplete_path(checkpoint));
  fs::remove_all(incomplete_path(checkpoint));
}

void delete_old_checkpoints(const fs::path& folder, int64_t limit, int64_t kept_step) {
  std::vector<int64_t> steps = list_checkpoints(folder);
  const bool counts_kept = steps.size() > 1 && std::erase(steps, kept_step) > 0;
  // The kept one counts towards the limit, but never at the cost of the newest.
  const bool kept_is_newest = counts_kept && kept_step > steps.front();
  const int64_t others = std::max<int64_t>(limit - (counts_kept ? 1 : 0), kept_is_newest ? 0 : 1);
  for (; std::ssize(steps) > others; steps.pop_back()) {
    delete_checkpoint(checkpoint_path(folder, steps.back()));
  }
}

}  // namespace lockstep

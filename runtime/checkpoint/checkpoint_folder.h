// The checkpoints in an output folder. One that has its name is whole, as it gets that last.
#pragma once

#include "runtime/checkpoint/run_state.h"
#include "runtime/job/job.h"

namespace lockstep {

inline constexpr char kStateFile[] = "state.json";

std::filesystem::path checkpoint_path(const std::filesystem::path& folder, int64_t step);
// Where it lies while it is written or deleted.
std::filesystem::path incomplete_path(const std::filesystem::path& checkpoint);

// Their steps, newest first.
std::vector<int64_t> list_checkpoints(const std::filesystem::path& folder);

// Those that the job would go on from, best first.
absl::StatusOr<std::vector<std::filesystem::path>> find_checkpoints_to_resume(
    const KeyGroups<OutputKeys, RunKeys>& job);

// Like parse_run_state().
absl::StatusOr<RunState> read_run_state(const std::filesystem::path& checkpoint);
// Of the first that can be read. What is wrong with the others is reported when they are loaded.
std::optional<RunState> read_first_state(const std::vector<std::filesystem::path>& checkpoints);

// A job that will resume, and gives no global_batch_size, gets its checkpoint's. So the
// accumulation follows the layout.
void keep_batch_of_checkpoint(Job& job);

// These two throw what std::filesystem throws.
void delete_checkpoint(const std::filesystem::path& checkpoint);
// Keeps the newest `limit`, and the one at `kept_step`.
void delete_old_checkpoints(const std::filesystem::path& folder, int64_t limit, int64_t kept_step);

}  // namespace lockstep

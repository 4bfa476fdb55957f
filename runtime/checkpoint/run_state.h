// All of a run's state that is not a tensor: a checkpoint's state.json.
#pragma once

#include "runtime/checkpoint/arithmetic.h"
#include "runtime/checkpoint/digest.h"
#include "runtime/checkpoint/gradient_scales.h"
#include "runtime/checkpoint/loss_scale.h"
#include "runtime/io/json.h"

namespace lockstep {

inline constexpr int64_t kCheckpointVersion = 2;

struct RunState {
  int64_t step = 0;     // Steps taken, which also is the position in the data.
  int64_t updates = 0;  // Those that were not skipped.
  int64_t global_batch_size = 0;
  LossScale loss_scale{1};
  GradientScales gradient_scales;
  Arithmetic arithmetic;  // Of the run that wrote it.
  int64_t best_step = 0;  // Zero if there is no best evaluation.
  double best_metric = 0;
  std::string best_basis;    // The metric and data that it was judged by.
  std::string product_path;  // Of the run that wrote it. It may be empty.
  // Its settings that a resumed run may change, though they decide the bits. It may be empty.
  std::map<std::string, std::string> recipe;
  // What a run must have in common with this one to go on from it.
  std::map<std::string, std::string> identity;
  std::map<std::string, Digests> digests;  // By file.
  // GRPO's replies, if further steps are to train on them. Empty otherwise.
  std::string replies;
};

// The text of an object, with its member `checksum` set.
std::string with_checksum(Json json);

std::string to_text(const RunState& state);

// Refuses a later format. Damage is a failure, whose message is a clause.
absl::StatusOr<RunState> parse_run_state(const std::string& text, const std::string& name);

}  // namespace lockstep

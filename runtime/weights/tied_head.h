// The ways in which files hold a head that config.json ties to the embedding, or does not tie.
// Each is read as transformers reads it.
#pragma once

#include "runtime/weights/stored_tensors.h"

namespace lockstep {

inline constexpr char kHeadTensor[] = "lm_head.weight";

// The files of the job's starting weights, with the names that the program has for them.
absl::StatusOr<WeightReader> open_starting_weights(const Program& program,
                                                   const std::filesystem::path& folder);

// Whether the program ties its head, and its starting weights have a head that differs from their
// embedding. transformers then trains the two apart.
absl::StatusOr<bool> needs_own_head(const Program& program);

// Points `tensors` at whichever of the embedding and the head the files have. An untied head that
// they lack is taken out of `tensors`. Refuses the weights if the program needs_own_head(), unless
// it `stays_tied`.
absl::Status match_head(const Program& program, const WeightReader& reader, bool stays_tied,
                        StoredTensors& tensors, std::ostream& log);

}  // namespace lockstep

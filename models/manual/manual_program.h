// An eager, Megatron-style Llama trainer with a hand-written backward pass and hand-placed
// collectives. It shares kernels, transports and data with the runtime, and nothing with the
// compiler, which is measured against it for bits and for speed.
#pragma once

#include "runtime/engine/engine.h"

namespace lockstep::manual {

// Why this trainer cannot run a job that is otherwise sound. Empty if it can.
std::string missing_support(const KeyGroups<ModelKeys, LossKeys, LayoutKeys, NumericsKeys>& job,
                            const JsonDocument& model_config);

absl::StatusOr<Program> make_program(const Job& job);

}  // namespace lockstep::manual

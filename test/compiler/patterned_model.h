// Weights that follow from their names, so that a case needs no file of them.
#pragma once

#include "runtime/engine/engine.h"

namespace lockstep::testing {

// Writes the program's model.safetensors, by the formula of test/outside/small_models.py.
void write_patterned_weights(const Program& program, const std::filesystem::path& folder);

}  // namespace lockstep::testing

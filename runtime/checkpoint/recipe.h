// The settings that decide a run's bits and that may still change when it resumes.
#pragma once

#include <ostream>

#include "runtime/checkpoint/run_state.h"
#include "runtime/engine/engine.h"

namespace lockstep {

// By key. It is empty for a run that does not train.
std::map<std::string, std::string> recipe_of(const Program& program);

// Gives a resumed state the recipe, arithmetic and products of this run, with a note on each
// change.
void adopt_recipe(const RunState& fresh, RunState& resumed, std::ostream& log);

}  // namespace lockstep

// Finds a model's modules by name.
#pragma once

#include "absl/functional/function_ref.h"

#include "frontend/module.h"

namespace lockstep {

// Parents before their children, and children in order.
std::vector<Module*> modules_where(Module& root, absl::FunctionRef<bool(Module&)> is_wanted);

// Those whose name, or whose weight's name, the whole of `pattern` matches. Refuses a pattern that
// matches none; `kind` says what they are.
absl::StatusOr<std::vector<Module*>> match(const std::string& pattern,
                                           const std::vector<Module*>& modules, const char* kind);

}  // namespace lockstep

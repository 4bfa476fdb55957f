#pragma once

#include <string>

namespace lockstep {

// The config.json of a model whose shape is built in, so that jobs on it compile offline. Empty for
// any other name. models/families/ lists them.
std::string known_model_config(const std::string& name);

}  // namespace lockstep

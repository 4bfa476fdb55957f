// A random model, made only of what the installed headers offer a user.
#pragma once

#include <memory>

#include "models/language_model.h"

namespace lockstep::testing {

// The config gives `seed`, `num_hidden_layers`, `num_attention_heads`, `num_key_value_heads` and
// `head_dim`. The layers are under `blocks`, and the model has no plan of its own. A module whose
// name starts with `shared` may be called any number of times, and every other is called once.
std::unique_ptr<LanguageModel> make_drawn_model(const JsonDocument& config);

}  // namespace lockstep::testing

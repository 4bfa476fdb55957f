// How a job's keys map to a family's config.json. The families are listed in models/families/.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/io/json.h"

namespace lockstep {

struct ModelFamily {
  std::string model_type;
  std::string name;  // For messages.
  // The name in `config` of a job's shape key, such as num_hidden_layers. Null if it is the same.
  const char* (*shape_name)(const Json& config, const char* key) = nullptr;
  // For each of a job's dropout keys that the family has, the names that it sets.
  std::map<std::string, std::vector<std::string>> dropout_names;
  bool can_share_key_value_heads = true;
  bool ties_head_by_default = false;
  bool stores_layers_transposed = false;
};

// Null for a program's own model.
const ModelFamily* find_model_family(const Json& config);

}  // namespace lockstep

// Finds the model that a job names, on disk or on the hub.
#pragma once

#include "runtime/io/hub.h"
#include "runtime/job/job.h"

namespace lockstep {

// The key of a config.json that has the importer's description of a user's own module, and the
// model_type of such a module that is not one of transformers'.
inline constexpr char kDescriptionKey[] = "lockstep_description";
inline constexpr char kOwnModuleType[] = "imported";

// The branch, tag or commit that the job wants of the hub's `name`.
std::string revision_of(const ModelKeys& job, const std::string& name);

// The folder that holds `part`. A tokenizer may also be a single file.
absl::StatusOr<std::filesystem::path> find_model(const ModelKeys& job, ModelPart part);

// The model's config.json, with the job's overrides of its shape.
absl::StatusOr<JsonDocument> read_model_config(const ModelKeys& job);

// A user's own model takes only those of a job's shape keys that its config.json has.
bool takes_shape_key(const JsonDocument& config, const std::string& key);

// By tie_word_embeddings in config.json, or by the family's default.
bool asks_for_tied_head(const Json& config);

// The key that counts in a GPT-2's config.json. As in transformers, a name that all families share,
// such as num_hidden_layers, wins over GPT-2's own `key`. models/families/ defines it.
const char* gpt2_key(const Json& config, const char* key);

// Such a key of config.json says how the weights were saved, and may differ for one model.
inline bool is_about_saving(const std::string& key) {
  return key.ends_with("dtype") || key == "transformers_version" || key.starts_with('_');
}

// The released forms, which a braced job or a function pointer needs.
inline absl::StatusOr<std::filesystem::path> find_model(const Job& job, ModelPart part) {
  return find_model(job.group<ModelKeys>(), part);
}
inline absl::StatusOr<JsonDocument> read_model_config(const Job& job) {
  return read_model_config(job.group<ModelKeys>());
}

}  // namespace lockstep

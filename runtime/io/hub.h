// Hugging Face hub names, resolved through the standard cache.
#pragma once

#include <array>
#include <filesystem>
#include <string>

#include "common/status.h"

namespace lockstep {

// The parts of a model, fetched apart so that compiling never downloads weights.
enum class ModelPart { kConfig, kTokenizer, kWeights };

// The files of ModelPart::kTokenizer. A model has some of them.
inline constexpr std::array<const char*, 7> kTokenizerFiles = {
    "tokenizer.json",          "tokenizer.model",     "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "generation_config.json",
    "added_tokens.json"};

// Whether `name` has the form of a hub name: "owner/model" or "model".
bool is_hub_name(const std::string& name);

// The cache's snapshot folder for `name`, after downloading whatever it lacks of `part`.
absl::StatusOr<std::filesystem::path> fetch_from_hub(const std::string& name, ModelPart part);
// The same for a branch, a tag or a commit other than `main`.
absl::StatusOr<std::filesystem::path> fetch_from_hub(const std::string& name, ModelPart part,
                                                     const std::string& revision);

}  // namespace lockstep

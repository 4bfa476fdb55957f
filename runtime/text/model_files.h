// What a tokenizer's folder says about conversations: its chat templates, and its named tokens.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "common/status.h"
#include "runtime/io/json.h"

namespace lockstep {

inline constexpr char kToolTemplateFile[] = "additional_chat_templates/tool_use.jinja";
// What a template calls for the date.
inline constexpr char kDateFunction[] = "strftime_now";

struct JinjaSources {
  std::string name;                           // For messages: the file that holds them.
  std::map<std::string, std::string> by_use;  // "default", and perhaps "tool_use". Or none at all.
};

// A tokenizer is a folder, or one file in it.
std::filesystem::path tokenizer_folder(const std::filesystem::path& tokenizer);

// An empty object if the folder has no such file.
absl::StatusOr<SortedJson> read_if_present(const std::filesystem::path& path);

absl::StatusOr<JinjaSources> read_model_templates(const std::filesystem::path& tokenizer);

// Such as {"eos_token": "</s>"}: the variables that transformers gives a template.
absl::StatusOr<Json> read_token_names(const std::filesystem::path& tokenizer);

}  // namespace lockstep

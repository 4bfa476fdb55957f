// Other tools' keys that say in their own way what one or more of ours say.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "runtime/io/json.h"

namespace lockstep {

struct Meant {
  std::string key;  // In any spelling.
  Json value;
  bool is_implied = false;  // It gives way to a job that has the key itself.
};

struct Translation {
  const char* name;
  const char* main_key;  // The one that `--name null` removes.
  const char* meaning;   // Empty for one of our own keys, which has its row in the manual.
  // A refusal's text is to follow the key and its value. `job_folder` is for finding files.
  absl::StatusOr<std::vector<Meant>> (*translate)(const Json& value,
                                                  const std::filesystem::path& job_folder);
};

std::span<const Translation> translations();

}  // namespace lockstep

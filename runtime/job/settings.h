// A job as the user wrote it: keys from a file and from the command line, each with its place.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/io/json.h"

namespace lockstep {

struct Setting {
  std::string spelling;  // The key as written, which may be another name for it.
  Json value;
  std::string place;  // Such as "job.json:9" or "command line".
};

struct Settings {
  std::filesystem::path job_file;  // Absolute. Input paths are also looked for beside it.
  std::string job_name;            // The file as the user named it.
  std::map<std::string, Setting> by_key;

  bool has(const std::string& key) const { return by_key.contains(key); }
  // For a key that the program chooses, not the user.
  void set(const std::string& key, Json value);

  // `place: key value`, to start a message. Without the value if the key was not given.
  std::string cite(const std::string& key) const;

  Json to_json() const;
  static absl::StatusOr<Settings> from_json(const Json& json);
};

// Refuses an unknown key, with the nearest known one.
absl::StatusOr<Settings> read_settings(const std::filesystem::path& job_file);

// Reads `--key value`, `--key=value` and a bare `--key`, which means true.
absl::StatusOr<std::map<std::string, Setting>> parse_overrides(
    const std::vector<std::string>& arguments);

}  // namespace lockstep

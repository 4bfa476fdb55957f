#include "runtime/job/settings.h"

#include "absl/strings/match.h"

#include "common/suggest.h"
#include "runtime/job/keys.h"

namespace lockstep {
namespace {

constexpr char kCommandLine[] = "command line";

absl::StatusOr<std::string> known_key(const Setting& setting) {
  if (std::optional<std::string> key = canonical_key(setting.spelling)) {
    return *std::move(key);
  }
  constexpr size_t kLongestKey = 100;
  return refusal(setting.place, ": unknown key ", excerpt(setting.spelling), ".\n  Did you mean ",
                 nearest_words(setting.spelling.substr(0, kLongestKey), all_key_names(), 1).front(),
                 "? `lockstep keys` lists them all.");
}

}  // namespace

void Settings::set(const std::string& key, Json value) {
  by_key[key] = {key, std::move(value), has(key) ? by_key[key].place : job_name};
}

std::string Settings::cite(const std::string& key) const {
  const auto found = by_key.find(key);
  if (found == by_key.end()) {
    return absl::StrCat(job_name, ": ", key);
  }
  const Setting& setting = found->second;
  // The command line gives only strings, and quotes around a number would confuse.
  const std::string value = excerpt(setting.value);
  const bool is_bare = setting.place == kCommandLine && value.size() > 2 && value.back() == '"';
  return absl::StrCat(setting.place, ": ", setting.spelling, " ",
                      is_bare ? value.substr(1, value.size() - 2) : value);
}

Json Settings::to_json() const {
  Json json = {{"job_file", job_file.string()}, {"job_name", job_name}, {"keys", Json::object()}};
  for (const auto& [key, setting] : by_key) {
    json["keys"][key] = {
        {"spelling", setting.spelling}, {"value", setting.value}, {"place", setting.place}};
  }
  return json;
}

absl::StatusOr<Settings> Settings::from_json(const Json& json) {
  try {
    Settings settings = {json.at("job_file").get<std::string>(), json.at("job_name"), {}};
    for (const auto& [name, entry] : json.at("keys").items()) {
      const Setting setting = {entry.at("spelling"), entry.at("value"), entry.at("place")};
      ASSIGN_OR_RETURN(const std::string key, known_key(setting));
      settings.by_key[key] = setting;
    }
    return settings;
  } catch (const Json::exception& error) {
    return refusal("the stored job is damaged: ", error.what(), ".\n  Compile the job again.");
  }
}

absl::StatusOr<Settings> read_settings(const std::filesystem::path& job_file) {
  ASSIGN_OR_RETURN(const JsonDocument document, read_json_document(job_file));
  std::error_code ignored;
  Settings settings = {std::filesystem::absolute(job_file, ignored), document.name, {}};
  for (const auto& [spelling, value] : document.object.items()) {
    const Setting setting = {spelling, value, document.place(spelling)};
    ASSIGN_OR_RETURN(const std::string key, known_key(setting));
    // Python writes null for an argument that was left alone.
    if (value.is_null()) {
      continue;
    }
    const auto [earlier, is_new] = settings.by_key.try_emplace(key, setting);
    if (!is_new && earlier->second.value != value) {
      return refusal(setting.place, ": ", spelling, " ", excerpt(value),
                     " is another name for the key at ", settings.cite(key),
                     ".\n  Keep one of the two.");
    }
  }
  return settings;
}

absl::StatusOr<std::map<std::string, Setting>> parse_overrides(
    const std::vector<std::string>& arguments) {
  const auto is_flag = [](const std::string& text) { return absl::StartsWith(text, "--"); };
  std::map<std::string, Setting> overrides;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& argument = arguments[index];
    if (!is_flag(argument)) {
      return refusal(kCommandLine, ": ", excerpt(argument),
                     " is not expected here.\n  Job keys follow the file as --key value.");
    }
    const size_t equals = argument.find('=');
    Setting setting = {argument.substr(2, equals - 2), true, kCommandLine};
    if (equals != std::string::npos) {
      setting.value = argument.substr(equals + 1);
    } else if (index + 1 < arguments.size() && !is_flag(arguments[index + 1])) {
      setting.value = arguments[++index];
    }
    ASSIGN_OR_RETURN(const std::string key, known_key(setting));
    overrides[key] = std::move(setting);
  }
  return overrides;
}

}  // namespace lockstep

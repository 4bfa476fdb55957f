#include "runtime/job/settings.h"

#include "runtime/job/keys.h"
#include "runtime/job/reading.h"

namespace lockstep {

void Settings::set(const std::string& key, Json value) {
  by_key[key] = {key, std::move(value), has(key) ? by_key[key].place : job_name};
}

std::string Settings::cite(const std::string& key) const {
  const auto found = by_key.find(key);
  if (found == by_key.end()) {
    return absl::StrCat(job_name, ": ", key);
  }
  return lockstep::cite(found->second);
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
      const std::optional<std::string> key = canonical_key(setting.spelling);
      if (!key) {
        return refusal(setting.place, ": unknown key ", excerpt(setting.spelling),
                       " in the stored job.\n  Compile the job again with this version.");
      }
      settings.by_key[*key] = setting;
    }
    return settings;
  } catch (const Json::exception& error) {
    return refusal("the stored job is damaged: ", error.what(), ".\n  Compile the job again.");
  }
}

absl::StatusOr<Settings> read_settings(const std::filesystem::path& job_file) {
  ASSIGN_OR_RETURN(Reading reading, read_written_job(job_file, {}));
  RETURN_IF_ERROR(reading.faults.status());
  return std::move(reading.settings);
}

absl::StatusOr<std::map<std::string, Setting>> parse_overrides(
    const std::vector<std::string>& arguments) {
  Reading reading = read_arguments(arguments);
  RETURN_IF_ERROR(reading.faults.status());
  return std::move(reading.settings.by_key);
}

}  // namespace lockstep

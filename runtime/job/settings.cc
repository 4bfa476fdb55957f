#include "runtime/job/settings.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

#include "runtime/job/keys.h"
#include "runtime/job/reading.h"

namespace lockstep {
namespace {

constexpr char kBytesEnding[] = "_hex";

// JSON's strings are UTF-8, and a path may be any bytes. So those are kept beside the string.
void store(Json& object, const std::string& name, const Json& value) {
  object[name] = value;
  if (const auto* text = value.get_ptr<const std::string*>();
      text != nullptr && !std::ranges::all_of(*text, absl::ascii_isascii)) {
    object[name + kBytesEnding] = absl::BytesToHexString(*text);
  }
}

Json stored(const Json& object, const std::string& name) {
  return object.contains(name + kBytesEnding)
             ? Json(absl::HexStringToBytes(object.at(name + kBytesEnding).get<std::string>()))
             : object.at(name);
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
  return lockstep::cite(found->second);
}

Json Settings::to_json() const {
  Json json;
  store(json, "job_file", job_file.string());
  store(json, "job_name", job_name);
  json["keys"] = Json::object();
  for (const auto& [key, setting] : by_key) {
    Json& entry = json["keys"][key];
    entry["spelling"] = setting.spelling;
    store(entry, "value", setting.value);
    store(entry, "place", setting.place);
  }
  return json;
}

absl::StatusOr<Settings> Settings::from_json(const Json& json) {
  try {
    Settings settings = {stored(json, "job_file").get<std::string>(), stored(json, "job_name"), {}};
    for (const auto& [name, entry] : json.at("keys").items()) {
      const Setting setting = {entry.at("spelling"), stored(entry, "value"),
                               stored(entry, "place")};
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

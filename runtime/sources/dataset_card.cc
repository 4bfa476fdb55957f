#include "runtime/sources/dataset_card.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "runtime/io/file.h"
#include "runtime/job/yaml.h"

namespace lockstep {
namespace {

// The YAML between the first two lines of dashes, after as many lines as stand before it.
std::string front_matter(const std::string& text) {
  std::string yaml;
  bool has_begun = false;
  for (const auto line : absl::StrSplit(text, '\n')) {
    const auto visible = absl::StripTrailingAsciiWhitespace(line);
    if (has_begun && visible == "---") {
      return yaml;
    }
    if (!has_begun && !visible.empty() && visible != "---") {
      break;
    }
    absl::StrAppend(&yaml, has_begun ? line : "", "\n");
    has_begun = has_begun || !visible.empty();
  }
  return "";
}

// YAML reads a name such as 2024 as a number.
std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

Json as_list(const Json& value) {
  return value.is_array() ? value : value.is_null() ? Json::array() : Json::array({value});
}

absl::StatusOr<CardConfig> parse_config(const Json& entry, const std::string& place) {
  static const std::set<std::string> kKnown = {"config_name", "data_files",  "data_dir",
                                               "default",     "description", "version",
                                               "features",    "sep",         "delimiter"};
  for (const auto& [key, value] : entry.items()) {
    if (!kKnown.contains(key)) {
      return refusal(place, ": the option ", excerpt(key), " of a configuration is not supported.",
                     "\n  Load the data set with `datasets`, and save it with save_to_disk().");
    }
  }
  CardConfig config = {.folder = text_of(member(entry, "data_dir"))};
  const auto add = [&](const std::string& split, const Json& patterns) {
    for (const Json& pattern : as_list(patterns)) {
      config.patterns[split].push_back(text_of(pattern));
    }
  };
  const Json& files = member(entry, "data_files");
  if (files.is_object()) {
    for (const auto& [split, patterns] : files.items()) {
      add(split, patterns);
    }
    return config;
  }
  for (const Json& file : as_list(files)) {
    const bool names_split = file.is_object();
    add(names_split ? text_of(member(file, "split")) : "train",
        names_split ? member(file, "path") : file);
  }
  return config;
}

}  // namespace

absl::Status check_that_no_config_is_named(const SplitRequest& request) {
  if (request.config.empty() || request.config == "default") {
    return absl::OkStatus();
  }
  return refusal(request.origin, " has no configurations, so none is named ",
                 excerpt(request.config), ".\n  Remove ", request.config_key, ".");
}

absl::StatusOr<CardConfig> read_card_config(const std::filesystem::path& card,
                                            const SplitRequest& request) {
  ASSIGN_OR_RETURN(const std::string text,
                   is_file(card) ? read_text_file(card) : absl::StatusOr<std::string>(""));
  const std::string yaml = front_matter(text);
  JsonDocument document;
  if (absl::StrContains(yaml, "configs")) {
    ASSIGN_OR_RETURN(document, parse_yaml_document(yaml, card.string()));
  }
  Json configs = as_list(member(document.object, "configs"));
  // Old cards list only names there, which meant something to a loading script.
  configs.erase(std::remove_if(configs.begin(), configs.end(),
                               [](const Json& entry) { return !entry.is_object(); }),
                configs.end());
  if (configs.empty()) {
    RETURN_IF_ERROR(check_that_no_config_is_named(request));
    return CardConfig();
  }
  std::vector<std::string> names;
  for (const Json& entry : configs) {
    const std::string name = text_of(member(entry, "config_name"));
    const bool is_default =
        configs.size() == 1 || name == "default" || member(entry, "default") == true;
    if (request.config.empty() ? is_default : name == request.config) {
      return parse_config(entry, document.place("configs"));
    }
    names.push_back(excerpt(name));
  }
  return refusal(
      request.origin, " has no ",
      request.config.empty() ? "default configuration" : "configuration " + excerpt(request.config),
      ".\n  Set ", request.config_key, " to one of ", absl::StrJoin(names, ", "), ".");
}

}  // namespace lockstep

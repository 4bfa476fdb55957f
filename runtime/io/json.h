// JSON input whose errors name the file and line.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include "common/status.h"

namespace lockstep {

// Keeps keys in file order, so that files we rewrite stay recognisable.
using Json = nlohmann::ordered_json;

// For objects with very many keys, such as a vocabulary: Json finds a key by linear search.
using SortedJson = nlohmann::json;

// A file that holds one JSON object.
struct JsonDocument {
  std::string name;                  // What messages call it: usually its path.
  Json object;                       // Always an object.
  std::map<std::string, int> lines;  // The line of each top-level key, from 1.

  // "name:line" for a top-level key, or just the name if the key is absent.
  std::string place(const std::string& key) const;
};

// Refuses bad syntax, anything but an object, absurd nesting, and a key given twice.
absl::StatusOr<JsonDocument> parse_json_document(const std::string& text, const std::string& name);
absl::StatusOr<JsonDocument> read_json_document(const std::filesystem::path& path);

// Reads one JSON object of any size, without the lines of its keys.
absl::StatusOr<SortedJson> read_sorted_json(const std::filesystem::path& path);

// The value under `key`, or null if `object` has no such key or is no object.
template <typename AnyJson>
const AnyJson& member(const AnyJson& object, const std::string& key) {
  static const AnyJson kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

// A value as it appears in a message: JSON, cut short if long, with control characters escaped.
std::string excerpt(const Json& value);

}  // namespace lockstep

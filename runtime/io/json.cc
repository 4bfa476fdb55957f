#include "runtime/io/json.h"

#include "runtime/io/file.h"
#include "runtime/io/json_syntax.h"

namespace lockstep {
namespace {

template <typename AnyJson>
absl::StatusOr<AnyJson> parse_object(const std::string& text, const std::string& name) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) {
    return refusal(name, ": is empty.\n  It must hold one JSON object, as {\"key\": value}.");
  }
  RETURN_IF_ERROR(check_json_syntax({text}, name,
                                    "The file must hold one JSON object, with double quotes and no "
                                    "comments or trailing commas."));
  AnyJson value = AnyJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) {
    return refusal(name, ": holds ", excerpt(value),
                   ", which is not a JSON object.\n  Write it as {\"key\": value}.");
  }
  return value;
}

}  // namespace

std::string JsonDocument::place(const std::string& key) const {
  const auto found = lines.find(key);
  return found == lines.end() ? name : absl::StrCat(name, ":", found->second);
}

absl::StatusOr<JsonDocument> parse_json_document(const std::string& text, const std::string& name) {
  JsonDocument document{.name = name};
  ASSIGN_OR_RETURN(document.object, parse_object<Json>(text, name));
  ASSIGN_OR_RETURN(document.lines, json_key_lines({text}, name));
  return document;
}

absl::StatusOr<JsonDocument> read_json_document(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, read_text_file(path));
  RETURN_IF_ERROR(check_json_width(text, path.string(), /*most_keys=*/10'000));
  return parse_json_document(text, path.string());
}

absl::StatusOr<SortedJson> read_sorted_json(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, read_text_file(path));
  return parse_object<SortedJson>(text, path.string());
}

std::string excerpt(const Json& value) {
  constexpr size_t kLongest = 80;
  std::string text = value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  if (text.size() <= kLongest) {
    return text;
  }
  size_t end = kLongest;
  while ((text[end] & 0xc0) == 0x80) {
    --end;
  }
  return text.substr(0, end) + "...";
}

}  // namespace lockstep

#include "runtime/io/json_syntax.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"

namespace lockstep {
namespace {

// The library's message without its error code, its position and its echo of the input.
std::string plain_reason(std::string message) {
  if (const size_t dash = message.find(" - "); dash != std::string::npos) {
    message.erase(0, dash + 3);
  } else {
    message.erase(0, message.find("] ") + 2);
  }
  constexpr size_t kLongest = 120;
  return message.substr(0, std::min(kLongest, message.find("; last read")));
}

class SyntaxChecker final : public nlohmann::json::json_sax_t {
 public:
  explicit SyntaxChecker(size_t most_keys) : most_keys_(most_keys) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(std::string& /*value*/) override { return ++keys_[depth_] <= most_keys_; }
  bool start_object(size_t /*size*/) override {
    keys_[++depth_] = 0;
    return !too_deep();
  }
  bool start_array(size_t /*size*/) override { return ++depth_ <= kMaximumJsonDepth; }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    bytes_read_ = position;
    reason_ = plain_reason(error.what());
    return false;
  }

  bool too_deep() const { return depth_ > kMaximumJsonDepth; }
  bool too_wide() const { return keys_[depth_] > most_keys_; }
  size_t bytes_read() const { return bytes_read_; }
  const std::string& reason() const { return reason_; }

 private:
  size_t most_keys_;
  std::array<size_t, kMaximumJsonDepth + 2> keys_ = {};  // Of the open object at each depth.
  int depth_ = 0;
  size_t bytes_read_ = 0;
  std::string reason_;
};

// The text of a line just around `offset`, in whole characters.
std::string surroundings(std::string_view text, size_t offset) {
  constexpr size_t kReach = 24;
  const auto inside_character = [&](size_t at) {
    return at < text.size() && (text[at] & 0xc0) == 0x80;
  };
  const size_t line_start = text.substr(0, offset).rfind('\n') + 1;
  size_t begin = std::max(line_start, offset - std::min(offset, kReach));
  size_t end = std::min({text.find_first_of("\r\n", offset), offset + kReach, text.size()});
  while (begin > 0 && inside_character(begin)) {
    --begin;
  }
  while (end > begin && inside_character(end)) {
    --end;
  }
  std::string piece(text.substr(begin, end - begin));
  std::ranges::replace_if(piece, [](char byte) { return absl::ascii_iscntrl(byte); }, ' ');
  return std::string(absl::StripAsciiWhitespace(piece));
}

size_t closing_quote(std::string_view text, size_t opening) {
  size_t at = opening + 1;
  while (text[at] != '"') {
    at += text[at] == '\\' ? 2 : 1;
  }
  return at;
}

}  // namespace

absl::Status check_json_syntax(const TextSpan& span, const std::string& name,
                               const std::string& advice, size_t most_keys) {
  SyntaxChecker checker(most_keys);
  const bool valid = nlohmann::json::sax_parse(span.text, &checker);
  if (checker.too_deep()) {
    return refusal(name, ":", span.line, ": the JSON that starts here is nested more than ",
                   kMaximumJsonDepth, " levels deep.\n  ", advice);
  }
  if (checker.too_wide()) {
    return refusal(name, ":", span.line, ": the JSON that starts here has an object of more than ",
                   most_keys, " keys.\n  ", advice);
  }
  // The library takes a zero byte for the end of the input.
  const size_t zero = span.text.find('\0');
  if (valid && zero == std::string_view::npos) {
    return absl::OkStatus();
  }
  const size_t last_visible = span.text.find_last_not_of(" \t\r\n");
  const size_t offset = valid ? zero
                              : std::min(checker.bytes_read() - 1,
                                         last_visible == std::string_view::npos ? 0 : last_visible);
  const std::string near = surroundings(span.text, offset);
  return refusal(name, ":", span.line + std::ranges::count(span.text.substr(0, offset), '\n'),
                 ": not valid JSON", near.empty() ? "" : absl::StrCat(" near `", near, "`"), ": ",
                 valid ? "a zero byte" : checker.reason(), ".\n  ", advice);
}

absl::Status check_json_width(const std::string& text, const std::string& name, size_t most_keys) {
  SyntaxChecker checker(most_keys);
  nlohmann::json::sax_parse(text, &checker);
  return checker.too_wide() ? refusal(name, ": has an object of more than ", most_keys,
                                      " keys.\n  Check that it is the right file.")
                            : absl::OkStatus();
}

std::vector<TextSpan> json_members(const TextSpan& span) {
  const std::string_view text = span.text;
  std::vector<TextSpan> members;
  int depth = 0;
  int64_t line = span.line;
  size_t begin = std::string_view::npos;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    const bool closes = byte == '}' || byte == ']';
    if (depth == 1 && (closes || byte == ',' || byte == ':')) {
      if (begin != std::string_view::npos) {
        members.back().text = text.substr(begin, at - begin);
      }
      begin = std::string_view::npos;
    } else if (depth == 1 && begin == std::string_view::npos && !absl::ascii_isspace(byte)) {
      begin = at;
      members.push_back({.line = line});
    }
    if (byte == '"') {
      at = closing_quote(text, at);
    } else if (byte == '{' || byte == '[') {
      ++depth;
    } else if (closes) {
      --depth;
    } else if (byte == '\n') {
      ++line;
    }
  }
  return members;
}

absl::StatusOr<std::map<std::string, int>> json_key_lines(const TextSpan& span,
                                                          const std::string& name) {
  std::map<std::string, int> lines;
  const std::vector<TextSpan> members = json_members(span);
  for (size_t index = 0; index < members.size(); index += 2) {
    const TextSpan& key = members[index];
    const auto parsed = nlohmann::json::parse(key.text, nullptr, /*allow_exceptions=*/false);
    const auto [first, is_new] = lines.emplace(parsed.get<std::string>(), key.line);
    if (!is_new) {
      return refusal(name, ":", key.line, ": the key ", parsed.dump(),
                     " is given twice, first on line ", first->second, ".\n  Remove one of them.");
    }
    if (members[index + 1].text.starts_with('{')) {
      RETURN_IF_ERROR(json_key_lines(members[index + 1], name).status());
    }
  }
  return lines;
}

}  // namespace lockstep

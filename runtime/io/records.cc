#include "runtime/io/records.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "runtime/io/json_syntax.h"
#include "runtime/io/text_stream.h"

namespace lockstep {
namespace {

using Visitor = std::function<absl::Status(const Record&)>;

constexpr const char* kAdvice =
    "A data file holds one whole JSON object on each line, or one JSON array of objects.";

// Json finds a key by linear search, so building an object is quadratic in its keys.
constexpr size_t kMostKeys = 10'000;

// Finds where an element of an array ends. Judging its syntax is left to the parser.
class ElementEnd {
 public:
  size_t operator()(std::string_view text) {
    for (size_t at = 0; at < text.size(); ++at) {
      const char byte = text[at];
      if (is_in_string_) {
        // The closing quote is missing, and would otherwise be sought in all the rest of the file.
        if (byte == '\n') {
          return at;
        }
        is_in_string_ = is_escaped_ || byte != '"';
        is_escaped_ = !is_escaped_ && byte == '\\';
      } else if (byte == '"') {
        is_in_string_ = true;
      } else if (depth_ == 0 && (byte == ',' || byte == ']')) {
        return at;
      } else if (byte == '{' || byte == '[') {
        if (++depth_ > kMaximumJsonDepth) {
          return at + 1;
        }
      } else if ((byte == '}' || byte == ']') && --depth_ <= 0) {
        return at + 1;
      }
    }
    return std::string_view::npos;
  }

 private:
  int depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

// Builds a value in one pass. It gives up on whatever is or may be a fault, and explains nothing.
class QuickParser final : public Json::json_sax_t {
 public:
  explicit QuickParser(Json& root) : next_(&root) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(int64_t value) override { return put(value); }
  bool number_unsigned(uint64_t value) override { return put(value); }
  bool number_float(double value, const std::string& /*text*/) override { return put(value); }
  bool string(std::string& value) override { return put(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(Json::value_t::array); }
  bool end_array() override { return --depth_ >= 0; }
  bool end_object() override { return --depth_ >= 0; }

  bool start_object(size_t /*size*/) override {
    if (!open(Json::value_t::object)) {
      return false;
    }
    // An object that grows copies all that it holds.
    innermost().get_ref<Json::object_t&>().reserve(depth_ == 1 ? 8 : 4);
    return true;
  }

  bool key(std::string& name) override {
    auto& object = innermost().get_ref<Json::object_t&>();
    const auto [entry, is_new] = object.emplace(name, nullptr);
    next_ = &entry->second;
    return is_new && object.size() <= kMostKeys;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

 private:
  Json& innermost() { return *open_[depth_ - 1]; }
  Json& slot() {
    return depth_ > 0 && innermost().is_array() ? innermost().emplace_back() : *next_;
  }

  bool put(Json value) {
    slot() = std::move(value);
    return true;
  }

  bool open(Json::value_t kind) {
    if (depth_ == kMaximumJsonDepth) {
      return false;
    }
    Json& opened = slot() = Json(kind);
    open_[depth_++] = &opened;
    return true;
  }

  std::array<Json*, kMaximumJsonDepth> open_ = {};
  int depth_ = 0;
  Json* next_;  // Where the value of the last key goes.
};

// Python writes these words for numbers that are not finite, and pandas has NaN for a missing
// value.
std::string with_nulls_for_non_numbers(std::string_view text) {
  static constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  std::string result;
  bool is_in_string = false;
  while (!text.empty()) {
    const auto* word = is_in_string ? kWords.end() : std::ranges::find_if(kWords, [&](auto known) {
      return text.starts_with(known);
    });
    if (word != kWords.end()) {
      result += "null";
      text.remove_prefix(word->size());
      continue;
    }
    const std::string_view piece = text.substr(0, text.front() == '\\' ? 2 : 1);
    is_in_string ^= piece == "\"";
    result += piece;
    text.remove_prefix(piece.size());
  }
  return result;
}

absl::StatusOr<Json> parse_value(const TextSpan& span, const std::string& name) {
  Json value;
  if (QuickParser parser(value); Json::sax_parse(span.text, &parser)) {
    return value;
  }
  const std::string text = with_nulls_for_non_numbers(span.text);
  RETURN_IF_ERROR(check_json_syntax({text, span.line}, name, kAdvice, kMostKeys));
  value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (value.is_object()) {
    RETURN_IF_ERROR(json_key_lines({text, span.line}, name).status());
  }
  return value;
}

absl::StatusOr<Record> parse_record(const TextStream& stream, const TextSpan& span) {
  ASSIGN_OR_RETURN(Json value, parse_value(span, stream.name()));
  return Record{.object = std::move(value),
                .place = absl::StrCat(stream.name(), ":", span.line),
                .line = span.line,
                .share_read = stream.share_read()};
}

absl::Status visit_object(const Record& record, const Visitor& visit) {
  if (!record.object.is_object()) {
    return refusal(record.place, ": ", excerpt(record.object), " is not a JSON object.\n  ",
                   kAdvice);
  }
  return visit(record);
}

absl::Status visit_lines(TextStream& stream, const Visitor& visit) {
  while (true) {
    RETURN_IF_ERROR(stream.peek_visible().status());
    const int64_t line = stream.line();
    ASSIGN_OR_RETURN(const std::optional<std::string> text, stream.take_line());
    if (!text) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Record record, parse_record(stream, {*text, line}));
    RETURN_IF_ERROR(visit_object(record, visit));
  }
}

absl::Status bad_array(const TextStream& stream, const char* problem) {
  return refusal(stream.name(), ":", stream.line(), ": not valid JSON: ", problem, ".\n  ",
                 kAdvice);
}

// Moves to the next element, or to the closing bracket, and says whether an element follows.
absl::StatusOr<bool> pass_separator(TextStream& stream, bool is_first) {
  ASSIGN_OR_RETURN(char next, stream.peek_visible());
  if (next == ']') {
    return false;
  }
  if (!is_first && next != '\0') {
    if (next != ',') {
      return bad_array(stream, "a comma is missing between two records");
    }
    stream.skip();
    ASSIGN_OR_RETURN(next, stream.peek_visible());
  }
  if (next == '\0') {
    return bad_array(stream, "the file ends before the array's closing bracket");
  }
  if (next == ',' || next == ']') {
    return bad_array(stream, "there is a comma too many");
  }
  return true;
}

absl::Status visit_array(TextStream& stream, const Visitor& visit) {
  stream.skip();
  ASSIGN_OR_RETURN(bool has_more, pass_separator(stream, /*is_first=*/true));
  int64_t previous_line = 0;
  for (int64_t number = 1; has_more; ++number) {
    const int64_t line = stream.line();
    ASSIGN_OR_RETURN(const std::string text, stream.take(ElementEnd()));
    ASSIGN_OR_RETURN(Record record, parse_record(stream, {text, line}));
    ASSIGN_OR_RETURN(has_more, pass_separator(stream, /*is_first=*/false));
    if (line == previous_line || (has_more && line == stream.line())) {
      absl::StrAppend(&record.place, ": record ", number);
    }
    previous_line = line;
    RETURN_IF_ERROR(visit_object(record, visit));
  }
  stream.skip();
  ASSIGN_OR_RETURN(const char next, stream.peek_visible());
  return next == '\0' ? absl::OkStatus() : bad_array(stream, "text follows the end of the array");
}

}  // namespace

absl::Status for_each_record(const std::filesystem::path& path, const Visitor& visit,
                             int64_t most_records) {
  ASSIGN_OR_RETURN(TextStream stream, TextStream::open(path));
  ASSIGN_OR_RETURN(const char first, stream.peek_visible());
  const Visitor counted = [&](const Record& record) {
    return most_records-- > 0 ? visit(record) : absl::CancelledError();
  };
  const absl::Status status =
      first == '[' ? visit_array(stream, counted) : visit_lines(stream, counted);
  return most_records < 0 ? absl::OkStatus() : status;
}

}  // namespace lockstep

#include "runtime/io/records.h"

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

absl::StatusOr<Record> parse_record(const TextStream& stream, const TextSpan& span) {
  RETURN_IF_ERROR(check_json_syntax(span, stream.name(), kAdvice, kMostKeys));
  Record record{.object = Json::parse(span.text, nullptr, /*allow_exceptions=*/false),
                .place = absl::StrCat(stream.name(), ":", span.line),
                .line = span.line,
                .share_read = stream.share_read()};
  if (record.object.is_object()) {
    RETURN_IF_ERROR(json_key_lines(span, stream.name()).status());
  }
  return record;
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

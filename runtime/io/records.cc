#include "runtime/io/records.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/io/file.h"
#include "runtime/io/json_syntax.h"

namespace lockstep {
namespace {

constexpr const char* kWhiteSpace = " \t\r\n";
constexpr const char* kAdvice =
    "A data file holds one whole JSON object on each line, or one JSON array of objects.";

// A carriage return cannot lie inside a JSON string, so a lone one can only end a line.
void convert_lone_carriage_returns(std::string& text) {
  for (size_t at = text.find('\r'); at != std::string::npos; at = text.find('\r', at + 1)) {
    const size_t after = text.find_first_not_of('\r', at);
    if (after == std::string::npos || text[after] != '\n') {
      std::fill(text.data() + at, text.data() + std::min(after, text.size()), '\n');
    }
    at = std::min(after, text.size()) - 1;
  }
}

absl::StatusOr<std::vector<TextSpan>> split_records(std::string_view text,
                                                    const std::string& name) {
  const size_t first = text.find_first_not_of(kWhiteSpace);
  if (first != std::string_view::npos && text[first] == '[') {
    RETURN_IF_ERROR(check_json_syntax({text}, name, kAdvice));
    return json_members({text});
  }
  std::vector<TextSpan> spans;
  int line = 1;
  for (size_t begin = 0; begin < text.size(); ++line) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    const TextSpan span{text.substr(begin, end - begin), line};
    if (span.text.find_first_not_of(kWhiteSpace) != std::string_view::npos) {
      RETURN_IF_ERROR(check_json_syntax(span, name, kAdvice));
      spans.push_back(span);
    }
    begin = end + 1;
  }
  return spans;
}

bool shares_line(const std::vector<TextSpan>& spans, size_t index) {
  return (index > 0 && spans[index - 1].line == spans[index].line) ||
         (index + 1 < spans.size() && spans[index + 1].line == spans[index].line);
}

}  // namespace

absl::Status for_each_record(const std::filesystem::path& path,
                             const std::function<absl::Status(const Record&)>& visit) {
  const std::string name = path.string();
  ASSIGN_OR_RETURN(std::string text, read_text_file(path));
  convert_lone_carriage_returns(text);
  ASSIGN_OR_RETURN(const std::vector<TextSpan> spans, split_records(text, name));
  for (size_t index = 0; index < spans.size(); ++index) {
    const TextSpan& span = spans[index];
    Record record{.place = absl::StrCat(name, ":", span.line), .line = span.line};
    if (shares_line(spans, index)) {
      absl::StrAppend(&record.place, ": record ", index + 1);
    }
    record.object = Json::parse(span.text, nullptr, /*allow_exceptions=*/false);
    if (!record.object.is_object()) {
      return refusal(record.place, ": ", excerpt(record.object), " is not a JSON object.\n  ",
                     kAdvice);
    }
    RETURN_IF_ERROR(json_key_lines(span, name).status());
    RETURN_IF_ERROR(visit(record));
  }
  return absl::OkStatus();
}

}  // namespace lockstep

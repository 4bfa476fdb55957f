#include "runtime/text/pattern.h"

#include <array>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "absl/strings/ascii.h"

#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

std::string error_text(int error) {
  std::array<PCRE2_UCHAR, 256> text = {};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

absl::Status differs(std::string_view syntax) {
  return refusal("its `", std::string(syntax), "` means something else to PCRE2");
}

absl::StatusOr<std::string> translate_escape(std::string_view escape) {
  // PCRE2's own \s also takes U+180E, which Unicode no longer counts as white space.
  if (escape == "\\s") {
    return "\\p{White_Space}";
  }
  if (escape == "\\S") {
    return "\\P{White_Space}";
  }
  constexpr std::string_view kSameInBoth = "pPdDrntf";
  if (absl::ascii_isalnum(escape.back()) && kSameInBoth.find(escape.back()) == std::string::npos) {
    return differs(escape);
  }
  return std::string(escape);
}

// Whether the "}" at `end` closes a count such as {1,3}, not a property such as \p{L}.
bool closes_count(std::string_view regex, size_t end) {
  const size_t start = regex.substr(0, end).find_last_not_of("0123456789,");
  return start != std::string_view::npos && regex[start] == '{';
}

absl::StatusOr<std::string> translate(std::string_view regex) {
  std::string translated;
  bool in_class = false;
  for (size_t at = 0; at < regex.size(); ++at) {
    const std::string_view rest = regex.substr(at);
    const std::string_view two = rest.substr(0, 2);
    if (rest.front() == '\\') {
      ASSIGN_OR_RETURN(const std::string escape, translate_escape(two));
      translated += escape;
      ++at;
      continue;
    }
    if (in_class ? rest.front() == '[' || two == "&&"
                 : two == "{," || (two == "}+" && closes_count(regex, at))) {
      return differs(two);
    }
    if (!in_class && rest.starts_with("(?m")) {
      return differs("(?m");
    }
    in_class = in_class ? rest.front() != ']' : rest.front() == '[';
    translated += rest.front();
  }
  return translated;
}

}  // namespace

absl::StatusOr<Pattern> Pattern::from_regex(const std::string& regex) {
  ASSIGN_OR_RETURN(const std::string source, translate(regex));
  return compile(source, PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE);
}

absl::StatusOr<Pattern> Pattern::from_literal(const std::string& literal) {
  return compile(literal, PCRE2_UTF | PCRE2_LITERAL);
}

absl::StatusOr<Pattern> Pattern::compile(const std::string& source, uint32_t options) {
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options, &error, &error_offset, nullptr);
  if (code == nullptr) {
    return refusal(error_text(error));
  }
  // Where this fails, the interpreter runs the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

absl::StatusOr<std::vector<std::string_view>> Pattern::find_all(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto search = [&](size_t start, uint32_t options) {
    // Checking the encoding on every call would take quadratic time.
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                       options | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
  };
  std::vector<std::string_view> matches;
  for (size_t start = 0; start < text.size();) {
    int outcome = search(start, 0);
    if (outcome == PCRE2_ERROR_JIT_STACKLIMIT) {
      outcome = search(start, PCRE2_NO_JIT);
    }
    if (outcome == PCRE2_ERROR_NOMATCH) {
      break;
    }
    if (outcome < 0) {
      return refusal("the tokenizer's pattern cannot split this text: ", error_text(outcome),
                     ".\n  Shorten the text.");
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    matches.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
    start = bounds[1] + (matches.back().empty() ? 1 : 0);
    while (start < text.size() && is_continuation_byte(text[start])) {
      ++start;
    }
  }
  return matches;
}

}  // namespace lockstep

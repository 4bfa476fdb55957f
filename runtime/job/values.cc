#include "runtime/job/values.h"

#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace lockstep {
namespace {

// Doubles hold every integer up to here.
constexpr double kLargestInteger = 0x1p53;

std::string lower_case(const Json& text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.get_ref<const std::string&>()));
}

// Python and YAML allow 10_000.
std::string without_separators(std::string text) {
  for (size_t at = 1; at + 1 < text.size() && text.size() < 100; ++at) {
    if (text[at] == '_' && absl::ascii_isdigit(text[at - 1]) && absl::ascii_isdigit(text[at + 1])) {
      text.erase(at, 1);
    }
  }
  return text;
}

}  // namespace

std::optional<bool> as_boolean(const Json& value) {
  if (value.is_boolean()) {
    return value.get<bool>();
  }
  bool parsed = false;
  if (value.is_string() && absl::SimpleAtob(lower_case(value), &parsed)) {
    return parsed;
  }
  if (value.is_string() && (lower_case(value) == "on" || lower_case(value) == "off")) {
    return lower_case(value) == "on";
  }
  const std::optional<double> number = as_number(value);
  return number == 0 || number == 1 ? std::optional(number == 1) : std::nullopt;
}

std::optional<double> as_number(const Json& value) {
  double number = NAN;
  if (value.is_number()) {
    number = value.get<double>();
  } else if (!value.is_string() ||
             !absl::SimpleAtod(without_separators(lower_case(value)), &number)) {
    return std::nullopt;
  }
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> as_integer(const Json& value) {
  const std::optional<double> number = as_number(value);
  if (!number || *number != std::trunc(*number) || std::abs(*number) >= kLargestInteger) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*number);
}

std::optional<double> as_share(const Json& value) {
  const std::optional<double> number = as_number(value);
  return number > 0 && number < 1 ? number : std::nullopt;
}

std::vector<std::string> as_words(const Json& value) {
  std::vector<std::string> words;
  for (const Json& element : value) {
    const std::string text = element.is_string() ? element.get<std::string>() : excerpt(element);
    for (const auto word : absl::StrSplit(text, absl::ByAnyChar("[], \"'"), absl::SkipEmpty())) {
      words.emplace_back(word);
    }
  }
  return words;
}

std::vector<std::string> as_module_patterns(const Json& value) {
  // The command line can give a list only as text.
  const Json parsed =
      value.is_string() ? Json::parse(value.get<std::string>(), nullptr, false) : value;
  std::vector<std::string> patterns;
  for (const Json& element : parsed.is_array() ? parsed : value) {
    const bool is_expression = element.is_string() && element.get<std::string>().find_first_of(
                                                          "*+?|\\({^$") != std::string::npos;
    std::ranges::copy(is_expression ? std::vector{element.get<std::string>()} : as_words(element),
                      std::back_inserter(patterns));
  }
  const bool is_all = patterns.size() == 1 && (patterns[0] == "all" || patterns[0] == "all-linear");
  return is_all ? std::vector<std::string>() : patterns;
}

bool agree(const Json& first, const Json& second) {
  return first == second || (as_number(first) && as_number(first) == as_number(second)) ||
         (as_boolean(first) && as_boolean(first) == as_boolean(second));
}

std::optional<int64_t> as_bytes(const Json& value) {
  constexpr std::pair<const char*, double> kUnits[] = {
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}, {"kb", 1e3},
      {"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12},    {"b", 1}};
  const std::string text = value.is_string() ? lower_case(value) : "";
  for (const auto& [unit, bytes] : kUnits) {
    absl::string_view digits = text;
    if (absl::ConsumeSuffix(&digits, unit)) {
      const std::optional<double> count = as_number(std::string(digits));
      return count ? as_integer(std::floor(*count * bytes)) : std::nullopt;
    }
  }
  return as_integer(value);
}

std::string with_home_folder(std::string path) {
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) {
    path.replace(0, 1, home);
  }
  return path;
}

std::string format_bytes(int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  return count >= 0x1p30 ? absl::StrFormat("%.2f GiB", count / 0x1p30)
                         : absl::StrFormat("%.2f MiB", count / 0x1p20);
}

}  // namespace lockstep

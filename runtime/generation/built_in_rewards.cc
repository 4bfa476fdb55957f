#include "runtime/generation/built_in_rewards.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace lockstep {
namespace {

using Text = absl::string_view;

std::optional<Text> after_last(Text text, Text mark) {
  const size_t place = text.rfind(mark);
  return place == Text::npos ? std::nullopt : std::optional(text.substr(place + mark.size()));
}

Text up_to_closing_brace(Text text) {
  size_t end = 0;
  for (int depth = 0; end < text.size() && (depth > 0 || text[end] != '}'); ++end) {
    depth += text[end] == '{' ? 1 : 0;
    depth -= text[end] == '}' ? 1 : 0;
  }
  return text.substr(0, end);
}

std::optional<Text> marked_answer(Text text) {
  if (const std::optional<Text> rest = after_last(text, "\\boxed{")) {
    return up_to_closing_brace(*rest);
  }
  if (const std::optional<Text> rest = after_last(text, "<answer>")) {
    return rest->substr(0, rest->find("</answer>"));
  }
  const std::optional<Text> rest = after_last(text, "####");
  return rest ? std::optional(rest->substr(0, rest->find('\n'))) : std::nullopt;
}

Text trimmed(Text text) {
  return absl::StripAsciiWhitespace(absl::StripSuffix(absl::StripAsciiWhitespace(text), "."));
}

std::optional<double> as_amount(Text text) {
  double number = 0;
  const std::string digits = absl::StrReplaceAll(trimmed(text), {{",", ""}, {"$", ""}});
  return absl::SimpleAtod(digits, &number) && std::isfinite(number) ? std::optional(number)
                                                                    : std::nullopt;
}

// With the points and commas that lie between its digits, and a sign unless that subtracts.
Text last_number(Text text) {
  const size_t end = text.find_last_of("0123456789") + 1;
  size_t first = end;
  const auto has_digit_before = [&](size_t place) {
    return place > 0 && absl::ascii_isdigit(text[place - 1]);
  };
  while (has_digit_before(first) ||
         (first > 0 && absl::StrContains(".,", text[first - 1]) && has_digit_before(first - 1))) {
    --first;
  }
  first -= first > 0 && text[first - 1] == '-' && !has_digit_before(first - 1) ? 1 : 0;
  return text.substr(first, end - first);
}

double exact_answer(const std::string& completion, const std::string& answer) {
  const Text expected = marked_answer(answer).value_or(answer);
  const std::optional<Text> marked = marked_answer(completion);
  if (const std::optional<double> amount = as_amount(expected)) {
    return as_amount(marked.value_or(last_number(completion))) == amount ? 1 : 0;
  }
  return trimmed(marked.value_or(completion)) == trimmed(expected) ? 1 : 0;
}

double think_format(const std::string& completion, const std::string& /*answer*/) {
  return completion.rfind("<think>") == 0 && absl::StrContains(completion, "</think>") ? 1 : 0;
}

constexpr BuiltInReward kRewards[] = {{"exact_answer", exact_answer, true},
                                      {"think_format_reward", think_format, false}};

}  // namespace

std::span<const BuiltInReward> built_in_rewards() { return kRewards; }

std::optional<std::string> expected_answer(const Json& row) {
  for (const char* key : {"answer", "solution", "ground_truth"}) {
    if (const Json& value = member(row, key);
        value.is_number() || (value.is_string() && !value.get<std::string>().empty())) {
      return value.is_string() ? value.get<std::string>() : value.dump();
    }
  }
  return std::nullopt;
}

}  // namespace lockstep

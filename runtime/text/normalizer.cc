#include "runtime/text/normalizer.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

#include "runtime/text/settings.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// With each step there only once, this bounds how much a text can grow.
constexpr size_t kLongestContent = 16;

// Empty if `value` is no such text.
std::string short_text(const SortedJson& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  return text.size() <= kLongestContent ? text : "";
}

}  // namespace

absl::StatusOr<Normalizer::Step> Normalizer::parse_step(const SortedJson& part,
                                                        const std::string& file) {
  const SortedJson& type = member(part, "type");
  if (type == "NFC") {
    return Step{};
  }
  const std::string prefix = short_text(member(part, "prepend"));
  if (type == "Prepend" && !prefix.empty()) {
    return Step{.action = Action::kPrepend, .content = prefix};
  }
  const std::string pattern = short_text(member(member(part, "pattern"), "String"));
  const std::string content = short_text(member(part, "content"));
  if (type == "Replace" && !pattern.empty() && !content.empty()) {
    return Step{.action = Action::kReplace, .pattern = pattern, .content = content};
  }
  return unsupported(file, "normalizer", part,
                     absl::StrCat("NFC, and Prepend and Replace with strings of 1 to ",
                                  kLongestContent, " bytes"));
}

absl::StatusOr<Normalizer> Normalizer::parse(const SortedJson& part, const std::string& file) {
  Normalizer result;
  for (const SortedJson* source : steps_of(part, "normalizers")) {
    ASSIGN_OR_RETURN(Step step, parse_step(*source, file));
    if (result.has(step.action)) {
      return unsupported(file, "a further normalizer", *source, "one of each type");
    }
    result.steps_.push_back(std::move(step));
  }
  return result;
}

bool Normalizer::has(Action action) const {
  return std::ranges::count(steps_, action, &Step::action) > 0;
}

bool Normalizer::prepends() const { return has(Action::kPrepend); }

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const Step& step : steps_) {
    if (step.action == Action::kCompose) {
      result = compose(result);
    } else if (step.action == Action::kReplace) {
      result = absl::StrReplaceAll(result, {{step.pattern, step.content}});
    } else if (!result.empty()) {
      result.insert(0, step.content);
    }
  }
  return result;
}

}  // namespace lockstep

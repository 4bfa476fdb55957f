#include "runtime/text/pre_tokenizer.h"

#include "runtime/text/settings.h"

namespace lockstep {
namespace {

using Step = PreTokenizer::Step;

// GPT-2's words, which ByteLevel has built in.
constexpr const char* kByteLevelRegex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

absl::StatusOr<Step> parse_byte_level(const SortedJson& part, const std::string& file) {
  ASSIGN_OR_RETURN(const auto adds_space, read_flag(part, "add_prefix_space", file));
  ASSIGN_OR_RETURN(const auto uses_regex, read_flag(part, "use_regex", file));
  Step step{.adds_prefix_space = adds_space.value_or(true)};
  if (uses_regex.value_or(true)) {
    ASSIGN_OR_RETURN(step.pattern, Pattern::from_regex(kByteLevelRegex));
  }
  return step;
}

absl::StatusOr<Step> parse_digits(const SortedJson& part, const std::string& file) {
  ASSIGN_OR_RETURN(const auto singly, read_flag(part, "individual_digits", file));
  Step step;
  ASSIGN_OR_RETURN(step.pattern,
                   Pattern::from_regex(singly.value_or(false) ? "\\p{N}" : "\\p{N}+"));
  return step;
}

absl::StatusOr<Step> parse_split(const SortedJson& part, const std::string& file) {
  const SortedJson& behavior = member(part, "behavior");
  if (behavior != "Isolated" && behavior != "Removed") {
    return unsupported(file, "the behavior of Split", behavior, "Isolated and Removed");
  }
  const SortedJson& source = member(part, "pattern");
  const SortedJson& regex = member(source, "Regex");
  const SortedJson& literal = member(source, "String");
  if (!regex.is_string() && !literal.is_string()) {
    return malformed(file, "the pattern of Split", source, "a Regex or a String");
  }
  absl::StatusOr<Pattern> pattern = regex.is_string()
                                        ? Pattern::from_regex(regex.get<std::string>())
                                        : Pattern::from_literal(literal.get<std::string>());
  if (!pattern.ok()) {
    return unsupported(file, "the pattern of Split", source,
                       absl::StrCat("what Oniguruma reads: ", pattern.status().message()));
  }
  ASSIGN_OR_RETURN(const auto inverted, read_flag(part, "invert", file));
  return Step{.pattern = *std::move(pattern),
              .keeps_matches = behavior == "Isolated" || inverted.value_or(false),
              .keeps_gaps = behavior == "Isolated" || !inverted.value_or(false)};
}

absl::StatusOr<Step> parse_step(const SortedJson& part, bool is_last, const std::string& file) {
  const SortedJson& type = member(part, "type");
  if (is_last) {
    if (type != "ByteLevel") {
      return unsupported(file, "the last pre_tokenizer", type, "ByteLevel");
    }
    return parse_byte_level(part, file);
  }
  if (type == "Digits") {
    return parse_digits(part, file);
  }
  if (type == "Split") {
    return parse_split(part, file);
  }
  return unsupported(file, "a pre_tokenizer before the last", type, "Split and Digits");
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::parse(const SortedJson& part, const std::string& file) {
  const std::vector<const SortedJson*> parts = steps_of(part, "pretokenizers");
  // Each step is a level of recursion in split_from().
  constexpr size_t kMostSteps = 100;
  if (parts.empty() || parts.size() > kMostSteps) {
    return unsupported(file, "pre_tokenizer", part, "a few steps that end in ByteLevel");
  }
  PreTokenizer result;
  for (const SortedJson* step : parts) {
    ASSIGN_OR_RETURN(result.steps_.emplace_back(), parse_step(*step, step == parts.back(), file));
  }
  return result;
}

absl::Status PreTokenizer::split_from(size_t index, std::string_view text, const Visitor& visit,
                                      MatchBudget& budget) const {
  if (text.empty()) {
    return absl::OkStatus();
  }
  if (index == steps_.size()) {
    visit(text);
    return absl::OkStatus();
  }
  const Step& step = steps_[index];
  if (step.adds_prefix_space && text.front() != ' ') {
    return split_from(index, " " + std::string(text), visit, budget);
  }
  if (!step.pattern) {
    return split_from(index + 1, text, visit, budget);
  }
  const auto pass_on = [&](bool kept, std::string_view piece) {
    return kept ? split_from(index + 1, piece, visit, budget) : absl::OkStatus();
  };
  const absl::StatusOr<std::vector<std::string_view>> matches =
      step.pattern->find_all(text, budget);
  if (!matches.ok()) {
    return refusal("the tokenizer's pattern cannot split this text: ", matches.status().message(),
                   ".\n  Shorten the text, or simplify the pattern in tokenizer.json.");
  }
  std::string_view::const_iterator gap = text.begin();
  for (const std::string_view match : *matches) {
    RETURN_IF_ERROR(pass_on(step.keeps_gaps, {gap, match.begin()}));
    RETURN_IF_ERROR(pass_on(step.keeps_matches, match));
    gap = match.end();
  }
  return pass_on(step.keeps_gaps, {gap, text.end()});
}

}  // namespace lockstep

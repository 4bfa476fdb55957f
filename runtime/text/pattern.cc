#include "runtime/text/pattern.h"

#include <array>
#include <ctime>

#include <oniguruma.h>

#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// Each takes some tens of bytes. A word such as \p{L}+ leaves one for each of its characters.
constexpr unsigned kMostOpenChoices = 8 << 20;

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

std::string error_text(int error, OnigErrorInfo details = {}) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text = {};
  return {text.data(), text.data() + onig_error_code_to_str(text.data(), error, &details)};
}

// Perl's, with the \u0041 of the other two.
OnigSyntaxType syntax_of_names() {
  OnigSyntaxType syntax = *ONIG_SYNTAX_PERL;
  syntax.op2 |= ONIG_SYN_OP2_ESC_U_HEX4;
  return syntax;
}

class Search {
 public:
  Search(regex_t* code, std::string_view text, MatchBudget& budget)
      : code_(code), text_(text), budget_(budget) {
    onig_set_match_stack_limit_size_of_match_param(limits_.get(), kMostOpenChoices);
  }

  // The first match from `start` on. A search cannot be interrupted, so it is allowed a few steps
  // back, and begun again with twice as many for as long as the budget lasts.
  absl::StatusOr<std::optional<std::string_view>> from(size_t start) {
    const OnigUChar* begin = bytes_of(text_);
    const OnigUChar* end = begin + text_.size();
    for (uint64_t steps = 256; !budget_.is_spent(); steps *= 2) {
      onig_set_retry_limit_in_match_of_match_param(limits_.get(), steps);
      onig_set_retry_limit_in_search_of_match_param(limits_.get(), steps);
      const int outcome = onig_search_with_param(code_, begin, end, begin + start, end,
                                                 region_.get(), ONIG_OPTION_NONE, limits_.get());
      if (outcome >= 0) {
        budget_.add_done(region_->end[0] - start);
        return text_.substr(region_->beg[0], region_->end[0] - region_->beg[0]);
      }
      if (outcome == ONIG_MISMATCH) {
        budget_.add_done(text_.size() - start);
        return std::nullopt;
      }
      if (outcome != ONIGERR_RETRY_LIMIT_IN_MATCH_OVER &&
          outcome != ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER) {
        return refusal(error_text(outcome));
      }
    }
    return refusal("it is past the limit of 1 s, and 20 microseconds a byte");
  }

 private:
  regex_t* code_;
  std::string_view text_;
  MatchBudget& budget_;
  std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits_{onig_new_match_param(),
                                                                     onig_free_match_param};
  std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region_{
      onig_region_new(), [](OnigRegion* region) { onig_region_free(region, 1); }};
};

}  // namespace

// Processor time, so that a busy machine refuses nothing that an idle one takes. Asking for it is
// a system call, which most texts are too short to need.
bool MatchBudget::is_spent() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_look_ < std::chrono::milliseconds(10)) {
    return false;
  }
  last_look_ = now;
  timespec used = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  const double seconds =
      static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9);
  start_seconds_ = start_seconds_.value_or(seconds);
  return seconds - *start_seconds_ > 1 + (20e-6 * static_cast<double>(done_bytes_));
}

absl::StatusOr<Pattern> Pattern::from_regex(const std::string& regex) {
  return compile(regex, Syntax::kTokenizers);
}

absl::StatusOr<Pattern> Pattern::from_literal(const std::string& literal) {
  return compile(literal, Syntax::kLiteral);
}

absl::StatusOr<Pattern> Pattern::for_whole_names(const std::string& regex) {
  // Within the group, "a)(b" would be valid.
  RETURN_IF_ERROR(compile(regex, Syntax::kNames).status());
  return compile(absl::StrCat("\\A(?:", regex, ")\\z"), Syntax::kNames);
}

absl::StatusOr<Pattern> Pattern::compile(const std::string& source, Syntax syntax) {
  static OnigEncoding encoding = ONIG_ENCODING_UTF8;
  static const int kStartError = onig_initialize(&encoding, 1);
  static OnigSyntaxType names = syntax_of_names();
  const std::array syntaxes = {ONIG_SYNTAX_ONIGURUMA, ONIG_SYNTAX_ASIS, &names};
  regex_t* code = nullptr;
  OnigErrorInfo details = {};
  const int error =
      kStartError != ONIG_NORMAL
          ? kStartError
          : onig_new(&code, bytes_of(source), bytes_of(source) + source.size(), ONIG_OPTION_NONE,
                     encoding, syntaxes[static_cast<size_t>(syntax)], &details);
  if (error != ONIG_NORMAL) {
    return refusal(error_text(error, details));
  }
  Pattern pattern;
  pattern.code_.reset(code, onig_free);
  return pattern;
}

absl::StatusOr<std::vector<std::string_view>> Pattern::find_all(std::string_view text,
                                                                MatchBudget& budget) const {
  Search search(code_.get(), text, budget);
  std::vector<std::string_view> matches;
  for (size_t start = 0; start <= text.size();) {
    ASSIGN_OR_RETURN(const std::optional<std::string_view> match, search.from(start));
    if (!match) {
      break;
    }
    matches.push_back(*match);
    start = match->end() - text.begin();
    if (start == text.size()) {
      break;
    }
    start += match->empty() ? first_character(text.substr(start)).size() : 0;
  }
  return matches;
}

}  // namespace lockstep

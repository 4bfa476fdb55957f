// Users' regular expressions, run by Oniguruma within a limit of time.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

struct re_pattern_buffer;

namespace lockstep {

// The processor time that one thread may spend on one text, with all its pieces and patterns:
// a second, and 20 microseconds for each byte that is done. A count of steps would not do, as
// Oniguruma counts only those that go back.
class MatchBudget {
 public:
  void add_done(size_t bytes) { done_bytes_ += bytes; }
  bool is_spent();

 private:
  size_t done_bytes_ = 0;
  std::chrono::steady_clock::time_point last_look_ = std::chrono::steady_clock::now();
  std::optional<double> start_seconds_;
};

// The messages of refusals are the reason alone.
class Pattern {
 public:
  // As the tokenizers library reads one.
  static absl::StatusOr<Pattern> from_regex(const std::string& regex);
  static absl::StatusOr<Pattern> from_literal(const std::string& literal);
  // In the syntax that Python, Perl and ECMAScript share. It matches only a whole text.
  static absl::StatusOr<Pattern> for_whole_names(const std::string& regex);

  // The matches in valid UTF-8 `text`, from left to right.
  absl::StatusOr<std::vector<std::string_view>> find_all(std::string_view text,
                                                         MatchBudget& budget) const;

 private:
  enum class Syntax { kTokenizers, kLiteral, kNames };

  static absl::StatusOr<Pattern> compile(const std::string& source, Syntax syntax);

  std::shared_ptr<re_pattern_buffer> code_;
};

}  // namespace lockstep

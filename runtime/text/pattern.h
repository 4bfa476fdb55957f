// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

struct pcre2_real_code_8;

namespace lockstep {

class Pattern {
 public:
  // Refuses syntax that the two engines read differently. The message is the reason alone.
  static absl::StatusOr<Pattern> from_regex(const std::string& regex);
  static absl::StatusOr<Pattern> from_literal(const std::string& literal);

  // The matches in valid UTF-8 `text`, from left to right.
  absl::StatusOr<std::vector<std::string_view>> find_all(std::string_view text) const;

 private:
  static absl::StatusOr<Pattern> compile(const std::string& source, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lockstep

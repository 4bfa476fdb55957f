// What a tokenizer.json does to a text before it cuts it into words.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "runtime/io/json.h"

namespace lockstep {

class Normalizer {
 public:
  // Reads the "normalizer" of a tokenizer.json: NFC, Prepend and Replace, each at most once.
  static absl::StatusOr<Normalizer> parse(const SortedJson& part, const std::string& file);

  bool prepends() const;

  // The result is empty only if `text` is.
  std::string apply(std::string_view text) const;

 private:
  enum class Action { kCompose, kPrepend, kReplace };

  struct Step {
    Action action = Action::kCompose;
    std::string pattern;
    std::string content;
  };

  static absl::StatusOr<Step> parse_step(const SortedJson& part, const std::string& file);
  bool has(Action action) const;

  std::vector<Step> steps_;
};

}  // namespace lockstep

// What the JSON library does not tell: the line of a fault, and where each member lies.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace lockstep {

inline constexpr int kMaximumJsonDepth = 100;

// A piece of a file, and the line that it starts on.
struct TextSpan {
  std::string_view text;
  int64_t line = 1;
};

// Refuses bad syntax, nesting so deep that copying or printing the value could overflow the
// stack, and an object of more than `most_keys` keys. The message ends with `advice`.
absl::Status check_json_syntax(const TextSpan& span, const std::string& name,
                               const std::string& advice, size_t most_keys = SIZE_MAX);

// Refuses only such an object, as Json takes quadratic time to build one.
absl::Status check_json_width(const std::string& text, const std::string& name, size_t most_keys);

// The elements of a valid array, or the keys and values in turn of a valid object.
std::vector<TextSpan> json_members(const TextSpan& span);

// The line of each key of a valid object. A key given twice is refused, in objects within it too.
absl::StatusOr<std::map<std::string, int>> json_key_lines(const TextSpan& span,
                                                          const std::string& name);

}  // namespace lockstep

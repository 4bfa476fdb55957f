// The rows of the table of job keys.
#pragma once

#include <limits>
#include <span>
#include <variant>
#include <vector>

#include "runtime/job/job.h"

namespace lockstep {

// When a key's value is used.
enum class Binding { kCompile, kRun };

struct NumberRange {
  double lowest = 0;
  double highest = std::numeric_limits<int32_t>::max();
};

struct SupportedKey {
  using Field =
      std::variant<bool Job::*, int64_t Job::*, double Job::*, std::string Job::*, ByteCount Job::*,
                   FlagOrPath Job::*, Json Job::*, std::vector<int64_t> Job::*>;

  const char* name;
  Field field;
  Binding binding;
  const char* meaning;
  NumberRange range;
  std::vector<std::string> choices;  // Any text if empty.
};

// A key of a feature that we lack. It is accepted with a value that leaves the feature off.
struct LackingKey {
  const char* name;
  const char* feature;
  std::vector<Json> neutral_values;
};

std::span<const SupportedKey> supported_keys();
std::span<const LackingKey> lacking_keys();
// Keys that cannot change our results. One that ends or starts with `*` matches any text there.
std::span<const char* const> inert_keys();
// Pairs of another name and the main one.
std::span<const std::pair<const char*, const char*>> key_aliases();

}  // namespace lockstep

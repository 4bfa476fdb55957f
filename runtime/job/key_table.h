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
                   FlagOrPath Job::*, Json Job::*, std::vector<int64_t> Job::*,
                   std::vector<std::string> Job::*, std::vector<double> Job::*>;

  const char* name;
  Field field;
  Binding binding;
  const char* meaning;
  NumberRange range;
  std::vector<std::string> choices;  // Any text if empty, but for `task`: see task_names().
};

// A key of a feature that we lack. It is accepted with a value that leaves the feature off.
struct LackingKey {
  const char* name;
  const char* feature;
  std::vector<Json> neutral_values;
};

// Keys of a feature that is off, or that could not change the weights if it were on.
struct IdleKeys {
  const char* reason;  // A sentence.
  std::vector<const char*> patterns;
};

// A key that sets the member of its own name in another key's object.
struct MemberKey {
  const char* name;
  const char* object;
  Json Job::* field;
};

// A flag that replaces the one of its name in the model's config.json.
struct ConfigFlag {
  const char* name;
  const char* meaning;
};

inline constexpr ConfigFlag kConfigFlags[] = {
    {"tie_word_embeddings", "Overrides the model's: whether the head is the embedding."}};

// A key that counts steps, or gives a share of all steps.
struct IntervalKey {
  const char* name;
  int64_t Job::* field;
};

inline constexpr IntervalKey kIntervalKeys[] = {{"logging_steps", &Job::logging_steps},
                                                {"eval_steps", &Job::eval_steps},
                                                {"save_steps", &Job::save_steps}};

std::span<const SupportedKey> supported_keys();
// Those that only say where and when the work is done. Under exact numerics, none changes a bit.
std::vector<std::string> layout_key_names();
// Those of the precision, the loss and the optimizer.
std::vector<std::string> training_key_names();
// Those that only a task with groups of replies reads, and those that say how a reply is drawn.
std::vector<std::string> group_key_names();
std::vector<std::string> sampling_key_names();
std::span<const LackingKey> lacking_keys();
// Keys that cannot change our results. One that ends or starts with `*` matches any text there.
std::span<const char* const> inert_keys();
// Those of them that show a job to be written for transformers.
std::span<const char* const> inert_keys_of_transformers();
std::span<const IdleKeys> idle_keys();
std::span<const MemberKey> member_keys();
// Pairs of another name and the main one.
std::span<const std::pair<const char*, const char*>> key_aliases();

}  // namespace lockstep

// Reads the values of a config.json, and keeps the first error for the end.
#pragma once

#include <optional>
#include <set>

#include "runtime/io/json.h"

namespace lockstep {

// A key is a name, or "outer/inner" for one in a nested object. A null value counts as absent.
class ConfigReader {
 public:
  explicit ConfigReader(const JsonDocument& document) : document_(document) {}

  // Null if absent.
  Json find(const std::string& key) const;

  // A key without a fallback must be there. After an error these return harmless values.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = std::nullopt);
  double positive_number(const std::string& key, std::optional<double> fallback = std::nullopt);
  double probability(const std::string& key, double fallback);  // Below 1.
  int64_t layer_count(const std::string& key);
  bool flag(const std::string& key, bool fallback);

  // For a setting that would change the result and that we lack.
  void require_absent_or(const std::string& key, const Json& supported);

  // `key` gave the number of KV heads.
  void require_groups(const std::string& key, int64_t groups, int64_t heads);

  void refuse(const std::string& key, const std::string& problem, const std::string& fix);

  const absl::Status& status() const { return status_; }

  // Refuses the settings that change any model in transformers, such as is_causal false.
  void require_plain_decoder();
  // For a value that is not used, where the user may expect otherwise.
  void note(const std::string& key, const std::string& text);
  // Those notes, and one that names the keys which nothing has asked for. It leaves out `harmless`,
  // and the keys that are harmless in every family.
  std::vector<std::string> notes(std::initializer_list<const char*> harmless) const;

 private:
  const JsonDocument& document_;
  absl::Status status_;
  mutable std::set<std::string> asked_;
  std::vector<std::string> notes_;
};

// Radians for each position, one for each pair of the `features` that turn.
std::vector<float> plain_rotary_frequencies(double base, int64_t features);

}  // namespace lockstep

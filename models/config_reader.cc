#include "models/config_reader.h"

#include <cmath>

#include "runtime/job/values.h"

namespace lockstep {

Json ConfigReader::find(const std::string& key) const {
  const Json::json_pointer pointer("/" + key);
  return document_.object.contains(pointer) ? document_.object[pointer] : Json();
}

int64_t ConfigReader::size(const std::string& key, std::optional<int64_t> fallback) {
  constexpr int64_t kLargestSize = int64_t{1} << 24;
  const std::optional<int64_t> value = find(key).is_null() ? fallback : as_integer(find(key));
  if (!value || *value < 1 || *value > kLargestSize) {
    refuse(key, "cannot be used",
           absl::StrCat("Set it to a whole number from 1 to ", kLargestSize));
    return 1;
  }
  return *value;
}

double ConfigReader::positive_number(const std::string& key, std::optional<double> fallback) {
  const std::optional<double> value = find(key).is_null() ? fallback : as_number(find(key));
  if (!value || *value <= 0) {
    refuse(key, "cannot be used", "Set it to a positive number");
    return 1;
  }
  return *value;
}

bool ConfigReader::flag(const std::string& key, bool fallback) {
  const std::optional<bool> value = find(key).is_null() ? fallback : as_boolean(find(key));
  if (!value) {
    refuse(key, "cannot be used", "Set it to true or false");
  }
  return value.value_or(fallback);
}

void ConfigReader::require_absent_or(const std::string& key, const Json& supported) {
  if (!find(key).is_null() && find(key) != supported) {
    refuse(key, "would change the result, and this version lacks it",
           absl::StrCat("Use a model where it is ", excerpt(supported)));
  }
}

void ConfigReader::refuse(const std::string& key, const std::string& problem,
                          const std::string& fix) {
  const Json value = find(key);
  status_.Update(refusal(document_.place(key.substr(0, key.find('/'))), ": ", key, " ",
                         value.is_null() ? "is missing" : excerpt(value) + " " + problem, ".\n  ",
                         fix, "."));
}

double ConfigReader::probability(const std::string& key, double fallback) {
  const Json value = find(key);
  if (value.is_number() && value >= 0 && value < 1) {
    return value.get<double>();
  }
  if (!value.is_null()) {
    refuse(key, "is not a probability", "Give a number from 0 to below 1");
  }
  return fallback;
}

int64_t ConfigReader::layer_count(const std::string& key) {
  constexpr int64_t kMostLayers = 1024;
  const int64_t layers = size(key);
  if (layers > kMostLayers) {
    refuse(key, "is too many", absl::StrCat("Use at most ", kMostLayers));
  }
  return layers;
}

void ConfigReader::require_groups(const std::string& key, int64_t groups, int64_t heads) {
  if (heads % groups != 0) {
    refuse(key, absl::StrCat("does not divide the ", heads, " attention heads"),
           "Choose a divisor");
  }
}

std::vector<float> plain_rotary_frequencies(double base, int64_t features) {
  std::vector<float> frequencies(features / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    // Rounded where transformers rounds: a late position magnifies a frequency's last bit.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(features);
    frequencies[pair] = 1 / static_cast<float>(std::pow(base, double{exponent}));
  }
  return frequencies;
}

}  // namespace lockstep

#include "models/llama/rotary.h"

#include <cmath>
#include <numbers>

#include "runtime/job/values.h"

namespace lockstep::llama {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

class ScalingReader {
 public:
  ScalingReader(ConfigReader& reader, const RotaryKeys& keys)
      : reader_(reader),
        section_(keys.section),
        base_(reader.positive_number(key("rope_theta"), keys.base)),
        plain_(plain_rotary_frequencies(base_, keys.features)) {}

  std::string key(const char* name) const { return absl::StrCat(section_, "/", name); }
  bool has(const char* name) const { return !reader_.find(key(name)).is_null(); }

  Rotary plain() const { return {plain_}; }

  Rotary linear() {
    const auto factor = static_cast<float>(number("factor"));
    Rotary rotary = plain();
    std::ranges::for_each(rotary.frequencies, [&](float& frequency) { frequency /= factor; });
    return rotary;
  }

  // Long waves are slowed by the factor, short ones are kept, and those between are blended.
  Rotary llama3() {
    const double factor = number("factor");
    const double low = number("low_freq_factor");
    const double high = number("high_freq_factor");
    const double length = original_length();
    if (high <= low) {
      reader_.refuse(key("high_freq_factor"), "is not above low_freq_factor", "Raise it");
      return plain();
    }
    return blended(factor, [&](size_t pair) {
      return (length / (kTurn / plain_[pair]) - low) / (high - low);
    });
  }

  // The same, but blended by the pair's index, between two counts of turns in the original length.
  Rotary yarn() {
    const double length = original_length();
    const double factor = stretch(length);
    const auto pairs = static_cast<double>(plain_.size());
    const auto pair_with = [&](double turns) {
      return pairs * std::log(length / (turns * kTurn)) / std::log(base_);
    };
    double first = pair_with(number("beta_fast", 32));
    double last = pair_with(number("beta_slow", 1));
    if (reader_.flag(key("truncate"), true)) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, 2 * pairs - 1);
    Rotary rotary = blended(factor, [&](size_t pair) {
      return 1 - (static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first);
    });
    const auto gain_at = [&](double slope) {
      return 1 + 0.1 * slope * std::log(std::max(factor, 1.0));
    };
    const double own = as_number(reader_.find(key("mscale"))).value_or(0);
    const double of_all = as_number(reader_.find(key("mscale_all_dim"))).value_or(0);
    rotary.gain = number("attention_factor",
                         own != 0 && of_all != 0 ? gain_at(own) / gain_at(of_all) : gain_at(1));
    return rotary;
  }

  Rotary longrope() {
    const double length = original_length();
    const double gain = std::sqrt(1 + std::log(std::max(stretch(length), 1.0)) / std::log(length));
    return {.frequencies = divided_by("short_factor"),
            .gain = number("attention_factor", gain),
            .long_frequencies = divided_by("long_factor"),
            .longest_short_row = static_cast<int64_t>(std::min(length, 0x1p40))};
  }

 private:
  double number(const char* name, std::optional<double> fallback = std::nullopt) {
    return reader_.positive_number(key(name), fallback);
  }

  // As in transformers, the key beside the scaling wins over the one in it.
  double original_length() {
    constexpr char kName[] = "original_max_position_embeddings";
    const bool has_inner = has(kName);
    if (!reader_.find(kName).is_null()) {
      return reader_.positive_number(kName);
    }
    return has_inner ? number(kName) : reader_.positive_number("max_position_embeddings");
  }

  double stretch(double length) {
    return has("factor") ? number("factor")
                         : reader_.positive_number("max_position_embeddings") / length;
  }

  // `kept` gives a pair's share that is not slowed, before it is cut to the range from 0 to 1.
  Rotary blended(double factor, absl::FunctionRef<double(size_t)> kept) const {
    Rotary rotary = plain();
    for (size_t pair = 0; pair < plain_.size(); ++pair) {
      const double share = std::clamp(kept(pair), 0.0, 1.0);
      rotary.frequencies[pair] =
          static_cast<float>(share * plain_[pair] + (1 - share) * plain_[pair] / factor);
    }
    return rotary;
  }

  std::vector<float> divided_by(const char* name) {
    const Json factors = reader_.find(key(name));
    const auto is_positive = [](const Json& factor) { return factor.is_number() && factor > 0; };
    std::vector<float> frequencies = plain_;
    if (!factors.is_array() || factors.size() != plain_.size() ||
        !std::ranges::all_of(factors, is_positive)) {
      reader_.refuse(key(name), "cannot be used",
                     absl::StrCat("List ", plain_.size(),
                                  " positive numbers, one for each pair of features that turns"));
      return frequencies;
    }
    for (size_t pair = 0; pair < plain_.size(); ++pair) {
      frequencies[pair] /= factors[pair].get<float>();
    }
    return frequencies;
  }

  ConfigReader& reader_;
  const std::string section_;
  const double base_;
  const std::vector<float> plain_;
};

}  // namespace

std::string rotary_section(ConfigReader& reader, const std::string& otherwise) {
  const std::string section = reader.find("rope_scaling").empty() ? otherwise : "rope_scaling";
  if (!reader.find(section).is_null() && !reader.find(section).is_object()) {
    reader.refuse(section, "cannot be used", "Make it a JSON object");
  }
  return section;
}

Rotary read_rotary(ConfigReader& reader, const RotaryKeys& keys) {
  ScalingReader scaling(reader, keys);
  const bool has_old_name = scaling.has("type");
  const std::string type_key =
      scaling.key(!scaling.has("rope_type") && has_old_name ? "type" : "rope_type");
  const Json type = reader.find(type_key);
  if (type == "linear") {
    return scaling.linear();
  }
  if (type == "llama3") {
    return scaling.llama3();
  }
  if (keys.may_have_gain &&
      (type == "longrope" || (keys.means_longrope_by_yarn && (type == "su" || type == "yarn")))) {
    return scaling.longrope();
  }
  if (keys.may_have_gain && type == "yarn") {
    return scaling.yarn();
  }
  if (type != "default" && (!type.is_null() || scaling.has("factor"))) {
    reader.refuse(
        type_key, "is a scaling that this version lacks",
        absl::StrCat(R"(Use a model with "default", "linear")",
                     keys.may_have_gain ? R"(, "yarn", "longrope")" : "", R"( or "llama3")"));
  }
  return scaling.plain();
}

}  // namespace lockstep::llama

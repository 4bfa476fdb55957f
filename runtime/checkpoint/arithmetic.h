// Which arithmetic a run had, as its summary and its checkpoints record it.
#pragma once

#include "common/numerics.h"
#include "runtime/io/json.h"

namespace lockstep {

// A plan keeps the contributions and the scales that it was compiled with, while the kernels are
// those of the release that runs it. So the two versions can differ.
struct Arithmetic {
  int64_t version = kArithmeticVersion;
  int64_t plan_version = kArithmeticVersion;

  bool operator==(const Arithmetic&) const = default;

  // The first release recorded none.
  static Arithmetic recorded_in(const Json& object) {
    const auto read = [&](const char* key, int64_t otherwise) {
      const Json value = member(object, key);
      return value.is_number_integer() ? value.get<int64_t>() : otherwise;
    };
    const int64_t version = read("arithmetic_version", 1);
    return {version, read("plan_arithmetic_version", version)};
  }

  void record_in(Json& object) const {
    object["arithmetic_version"] = version;
    if (plan_version != version) {
      object["plan_arithmetic_version"] = plan_version;
    }
  }

  std::string describe() const {
    return absl::StrCat(
        "arithmetic_version ", version,
        plan_version != version ? absl::StrCat(" with a plan of version ", plan_version) : "");
  }
};

}  // namespace lockstep

// What the user is told while data is prepared.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace lockstep {

inline std::string counted(int64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// Passes on at most a line a second, and none in the first.
class Progress {
 public:
  explicit Progress(std::function<void(const std::string&)> show) : show_(std::move(show)) {}

  void update(const std::string& name, int64_t count, const char* noun,
              std::optional<double> share) {
    if (!show_ || Clock::now() - last_ < std::chrono::seconds(1)) {
      return;
    }
    last_ = Clock::now();
    show_(absl::StrCat(name, ": read ", counted(count, noun),
                       share ? absl::StrCat(", ", static_cast<int>(100 * *share), "%") : ""));
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::function<void(const std::string&)> show_;
  Clock::time_point last_ = Clock::now();
};

}  // namespace lockstep

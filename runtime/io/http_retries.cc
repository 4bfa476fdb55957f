#include "runtime/io/http_retries.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <thread>

#include "absl/strings/numbers.h"

namespace lockstep {

bool HttpRetries::should_repeat(const absl::StatusOr<HttpResponse>& answer) {
  constexpr int kMostTries = 5;
  constexpr int kLongestSeconds = 60;
  constexpr std::array<int64_t, 6> kPassingCodes = {408, 429, 500, 502, 503, 504};
  const bool may_pass = answer.ok() ? std::ranges::count(kPassingCodes, answer->code) > 0
                                    : was_cut_off(answer.status());
  if (!may_pass || ++failures_ >= kMostTries) {
    return false;
  }
  double seconds = (answer.ok() ? 1.0 : 0.125) * (1 << (failures_ - 1));
  if (int asked = 0; answer.ok() && absl::SimpleAtoi(answer->header("retry-after"), &asked)) {
    seconds = std::clamp(asked, 0, kLongestSeconds);
  }
  const std::string reason =
      answer.ok() ? absl::StrCat("HTTP ", answer->code) : std::string(answer.status().message());
  std::cerr << absl::StrCat("  The hub failed (", reason, "). Trying again in ", seconds, " s.\n");
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

}  // namespace lockstep

#include "runtime/io/http_retries.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <optional>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace lockstep {
namespace {

// The hub's limits give `RateLimit: "api";r=0;t=55`: no requests are left for 55 seconds.
std::optional<int> seconds_asked_for(const HttpResponse& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const std::pair<std::string, std::string> halves = absl::StrSplit(limit, ";r=0;t=");
  const std::string reset = halves.second.substr(0, halves.second.find_first_of(";,"));
  int seconds = 0;
  return absl::SimpleAtoi(reset.empty() ? response.header("retry-after") : reset, &seconds)
             ? std::optional(seconds)
             : std::nullopt;
}

}  // namespace

bool HttpRetries::should_repeat(const absl::StatusOr<HttpResponse>& answer) {
  constexpr int kMostTries = 7;
  constexpr int kLongestSeconds = 300;  // The window of the hub's limits.
  constexpr std::array<int64_t, 6> kPassingCodes = {408, 429, 500, 502, 503, 504};
  const bool may_pass = answer.ok()
                            ? std::ranges::count(kPassingCodes, answer->code) > 0
                            : was_cut_off(answer.status()) ||
                                  (has_reached_host_ && absl::IsUnavailable(answer.status()));
  has_reached_host_ |= answer.ok();
  if (!may_pass || ++failures_ >= kMostTries) {
    return false;
  }
  double seconds = (answer.ok() ? 1.0 : 0.125) * (1 << std::min(failures_ - 1, 3));
  if (const std::optional<int> asked = answer.ok() ? seconds_asked_for(*answer) : std::nullopt) {
    seconds = std::clamp(*asked, 0, kLongestSeconds);
  }
  const std::string reason =
      answer.ok() ? absl::StrCat("HTTP ", answer->code) : std::string(answer.status().message());
  std::cerr << absl::StrCat("  The hub failed (", reason, "). Trying again in ", seconds, " s.\n");
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

}  // namespace lockstep

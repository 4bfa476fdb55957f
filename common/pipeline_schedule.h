// The order in which the stages of a pipeline work, as data.
//
// A model is cut into chunks, which are dealt out to the stages. A unit of work is one phase of one
// chunk on one micro-batch.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace lockstep {

enum class Schedule { kFThenB, k1F1B, kVpp, kZbh1, kZbv };
inline constexpr std::array kScheduleNames = {"FThenB", "1F1B", "VPP", "ZBH1", "ZBV"};

std::optional<Schedule> schedule_named(std::string_view name);
inline const char* name_of(Schedule schedule) { return kScheduleNames[static_cast<int>(schedule)]; }

// kBackward includes the weights' gradients unless the schedule puts them off.
enum class Phase { kForward, kBackward, kWeights };
inline constexpr std::array kPhaseNames = {"forward", "backward", "weights"};

struct Work {
  Phase phase = Phase::kForward;
  int64_t chunk = 0;
  int64_t micro_batch = 0;

  auto operator<=>(const Work&) const = default;
};

struct TimedWork : Work {
  int64_t start = 0;
  int64_t end = 0;
};

struct Pipeline {
  Schedule schedule = Schedule::k1F1B;
  int64_t stages = 1;
  int64_t chunks = 1;

  int64_t stage_of(int64_t chunk) const;
  bool puts_off_weights() const { return schedule >= Schedule::kZbh1; }

  // For each stage, its work in order, with the times that it has if F = B = W = 1 and transfers
  // are free.
  std::vector<std::vector<TimedWork>> timeline(int64_t micro_batches) const;
};

}  // namespace lockstep

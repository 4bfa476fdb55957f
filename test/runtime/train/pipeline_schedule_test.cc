#include "common/pipeline_schedule.h"

#include <map>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

void expect_sound(const Pipeline& pipeline, int64_t micro_batches) {
  std::map<Work, TimedWork> times;
  int64_t stage = 0;
  for (const std::vector<TimedWork>& order : pipeline.timeline(micro_batches)) {
    for (const TimedWork& work : order) {
      ASSERT_EQ(pipeline.stage_of(work.chunk), stage);
      ASSERT_TRUE(times.emplace(work, work).second);
    }
    ++stage;
  }
  ASSERT_EQ(times.size(), (pipeline.puts_off_weights() ? 3 : 2) * pipeline.chunks * micro_batches);
  for (const auto& [work, timed] : times) {
    Work before = work;
    if (work.phase == Phase::kForward) {
      --before.chunk;
    } else if (work.phase == Phase::kWeights || work.chunk + 1 == pipeline.chunks) {
      before.phase = work.phase == Phase::kWeights ? Phase::kBackward : Phase::kForward;
    } else {
      ++before.chunk;
    }
    ASSERT_TRUE(before.chunk < 0 || times.at(before).end <= timed.start);
  }
}

TEST(PipelineScheduleTest, AllWorkRunsOnceAndAfterWhatItNeedsForAnyCountOfMicroBatches) {
  const std::pair<Schedule, int64_t> kinds[] = {
      {Schedule::kFThenB, 1}, {Schedule::kFThenB, 3}, {Schedule::k1F1B, 1}, {Schedule::kVpp, 2},
      {Schedule::kVpp, 3},    {Schedule::kVpp, 5},    {Schedule::kZbh1, 1}, {Schedule::kZbv, 2}};
  for (const auto& [schedule, chunks] : kinds) {
    for (int64_t stages = 2; stages <= 9; ++stages) {
      for (int64_t count = 1; count <= 3 * stages + 2; ++count) {
        ASSERT_NO_FATAL_FAILURE(expect_sound({schedule, stages, stages * chunks}, count))
            << name_of(schedule) << ", " << stages << " x " << chunks << ", " << count;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep

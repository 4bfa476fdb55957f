#include "common/pipeline_schedule.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/check.h"

namespace lockstep {
namespace {

// One stage's order. Each phase of each chunk takes the micro-batches in turn, so the order names
// only the stage's chunk, from 0. Work on a micro-batch that does not exist is dropped.
class Order {
 public:
  Order(const Pipeline& pipeline, int64_t stage, int64_t micro_batches)
      : micro_batches_(micro_batches) {
    for (int64_t chunk = 0; chunk < pipeline.chunks; ++chunk) {
      if (pipeline.stage_of(chunk) == stage) {
        chunks_.push_back(chunk);
      }
    }
  }

  void forward(int64_t own) { add(Phase::kForward, own); }
  void backward(int64_t own) { add(Phase::kBackward, own); }
  void weights(int64_t own) { add(Phase::kWeights, own); }
  int64_t count(Phase phase, int64_t own) { return counts_[{phase, own}]; }

  std::vector<TimedWork> work;

 private:
  void add(Phase phase, int64_t own) {
    if (const int64_t next = counts_[{phase, own}]++; next < micro_batches_) {
      work.push_back({{phase, chunks_[own], next}});
    }
  }

  int64_t micro_batches_;
  std::vector<int64_t> chunks_;
  std::map<std::pair<Phase, int64_t>, int64_t> counts_;
};

// All schedules but ZBV: some forward passes, then a forward and a backward pass in turn.
// Micro-batches go through a stage's chunks in groups. A group must fill the pipeline, so those
// that the stages leave over join the other groups.
void alternate(Order& order, const Pipeline& pipeline, int64_t stage, int64_t micro_batches) {
  const int64_t own_chunks = pipeline.chunks / pipeline.stages;
  const int64_t groups = std::max<int64_t>(micro_batches / pipeline.stages, 1);
  const auto group_size = [&](int64_t group) {
    return (micro_batches + groups - 1 - group) / groups;
  };
  std::vector<int64_t> turns;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t own = 0; own < own_chunks; ++own) {
      turns.insert(turns.end(), group_size(group), own);
    }
  }
  const int64_t later_stages = pipeline.stages - 1 - stage;
  int64_t lead =
      own_chunks > 1 ? (own_chunks - 1) * group_size(0) + 2 * later_stages : later_stages;
  lead = pipeline.schedule == Schedule::kFThenB ? std::ssize(turns) : lead;
  // A stage of ZBH1 puts off as many weight gradients as 1F1B would leave it room for.
  for (int64_t turn = 0; turn < std::ssize(turns) + lead + stage; ++turn) {
    if (turn < std::ssize(turns)) {
      order.forward(turns[turn]);
    }
    if (turn >= lead && turn - lead < std::ssize(turns)) {
      order.backward(own_chunks - 1 - turns[turn - lead]);
    }
    if (pipeline.puts_off_weights() && turn >= lead + stage) {
      order.weights(0);
    }
  }
}

// The zero-bubble schedule in the shape of a V. Chunk 0 of a stage is on
// the way down the V, and chunk 1 on the way back.
void zero_bubble_v(Order& order, int64_t stages, int64_t stage, int64_t micro_batches) {
  // The pattern needs this many to close.
  const int64_t count = std::max(micro_batches, 2 * stages - 1);
  const auto pass_second_chunk = [&] {
    order.forward(1);
    order.backward(1);
    order.weights(1);
  };
  for (int64_t turn = 0; turn < 2 * (stages - stage) - 1; ++turn) {
    order.forward(0);
  }
  for (int64_t turn = 0; turn < stage; ++turn) {
    order.forward(1);
    order.forward(0);
  }
  for (int64_t turn = stage; turn < stages; ++turn) {
    pass_second_chunk();
  }
  while (order.count(Phase::kForward, 1) < count) {
    order.forward(0);
    order.backward(0);
    order.weights(0);
    pass_second_chunk();
  }
  for (int64_t turn = 0; turn < stage; ++turn) {
    order.backward(0);
    order.backward(1);
  }
  for (int64_t turn = stage; turn < stages; ++turn) {
    order.backward(0);
    order.weights(0);
  }
  for (const int64_t own : {1, 0}) {
    while (order.count(Phase::kWeights, own) < count) {
      order.weights(own);
    }
  }
}

// The work on another stage that `work` waits for, if any.
std::optional<Work> prerequisite(const Work& work, int64_t chunks) {
  const int64_t chunk = work.chunk + (work.phase == Phase::kForward ? -1 : 1);
  if (work.phase == Phase::kWeights || chunk < 0 || chunk == chunks) {
    return std::nullopt;
  }
  return Work{work.phase, chunk, work.micro_batch};
}

void set_times(const Pipeline& pipeline, std::vector<std::vector<TimedWork>>& orders) {
  std::map<Work, int64_t> ends;
  std::vector<size_t> done(orders.size());
  for (bool has_advanced = true; std::exchange(has_advanced, false);) {
    for (size_t stage = 0; stage < orders.size(); ++stage) {
      for (size_t& next = done[stage]; next < orders[stage].size(); ++next) {
        TimedWork& work = orders[stage][next];
        const std::optional<Work> needed = prerequisite(work, pipeline.chunks);
        if (needed && !ends.contains(*needed)) {
          break;
        }
        work.start =
            std::max(next > 0 ? orders[stage][next - 1].end : 0, needed ? ends[*needed] : 0);
        const bool is_double = work.phase == Phase::kBackward && !pipeline.puts_off_weights();
        ends[work] = work.end = work.start + (is_double ? 2 : 1);
        has_advanced = true;
      }
    }
  }
  LOCKSTEP_CHECK(std::ranges::equal(done, orders, {}, {}, &std::vector<TimedWork>::size));
}

}  // namespace

std::optional<Schedule> schedule_named(std::string_view name) {
  const auto* found = std::ranges::find(kScheduleNames, name);
  return found == kScheduleNames.end()
             ? std::nullopt
             : std::optional(static_cast<Schedule>(found - kScheduleNames.begin()));
}

int64_t Pipeline::stage_of(int64_t chunk) const {
  return schedule == Schedule::kZbv && chunk >= stages ? chunks - 1 - chunk : chunk % stages;
}

std::vector<std::vector<TimedWork>> Pipeline::timeline(int64_t micro_batches) const {
  std::vector<std::vector<TimedWork>> orders;
  for (int64_t stage = 0; stage < stages; ++stage) {
    Order order(*this, stage, micro_batches);
    if (schedule == Schedule::kZbv) {
      zero_bubble_v(order, stages, stage, micro_batches);
    } else {
      alternate(order, *this, stage, micro_batches);
    }
    orders.push_back(std::move(order.work));
  }
  set_times(*this, orders);
  return orders;
}

}  // namespace lockstep

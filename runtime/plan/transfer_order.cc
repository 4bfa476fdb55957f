// The schedule is played with F = B = W = 1 and free transfers. A transfer happens once both of its
// ends have started, and the order in which transfers happen is the one that all stages then keep.
//
// A stage holds a start back only behind transfers that happen no later. So at these times no
// transfer is delayed at all, and each start still comes before its finish.
#include "runtime/plan/transfer_order.h"

#include <deque>
#include <set>

#include "common/check.h"
#include "runtime/plan/inspection.h"

namespace lockstep {
namespace {

using Tasks = google::protobuf::RepeatedPtrField<plan::Task>;

// The compiler gives each transfer, and each finish of one, a function of its own.
const plan::Instruction* transfer_step_of(const plan::Function& function) {
  return function.instructions_size() == 1 &&
                 function.instructions(0).stream() > plan::Instruction::STATE
             ? &function.instructions(0)
             : nullptr;
}

// A transfer that one stage has started, and that has yet to happen.
struct Start {
  int task = 0;
  int stream = 0;
  int64_t time = 0;
};

struct StagePlay {
  const plan::Stage* stage;
  Tasks* tasks;
  int next = 0;
  int64_t time = 0;
  std::set<int> waiting;  // The tasks of its Starts.
  // By stream, the times of the transfers that have happened and are not yet finished.
  std::array<std::deque<int64_t>, kStreamCount> unfinished;
  std::vector<int> order;  // The tasks of the transfers that have happened.
};

class Play {
 public:
  Play(plan::Plan& plan, Tasks* (plan::Stage::*tasks_of)())
      : puts_off_weights_(Pipeline{layout_of(plan).schedule}.puts_off_weights()) {
    for (plan::Stage& stage : *plan.mutable_stages()) {
      stages_.push_back({&stage, (stage.*tasks_of)()});
    }
  }

  void reorder() {
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      advance(stage);
    }
    while (complete_earliest()) {
    }
    // Only a plan from another compiler could leave some over, and that keeps its own order.
    if (std::ranges::all_of(stages_, has_ended)) {
      std::ranges::for_each(stages_, apply_order);
    }
  }

 private:
  using Ends = std::array<size_t, 2>;  // A sender and its receiver.
  using Starts = std::array<std::deque<Start>, 2>;

  static bool has_ended(const StagePlay& own) {
    return own.next == own.tasks->size() && own.waiting.empty();
  }

  int64_t duration_of(const plan::Function& function) const {
    const std::optional<Work> work = work_of(function);
    return work && work->phase == Phase::kBackward && !puts_off_weights_ ? 2 : 1;
  }

  // Up to the first finish of a transfer that has not happened.
  void advance(size_t stage) {
    for (StagePlay& own = stages_[stage]; own.next < own.tasks->size(); ++own.next) {
      const plan::Function& function = own.stage->functions(own.tasks->Get(own.next).function());
      const plan::Instruction* step = transfer_step_of(function);
      if (step == nullptr) {
        own.time += duration_of(function);
      } else if (is_transfer(*step)) {
        const auto peer = static_cast<size_t>(step->stages(0));
        const bool sends = step->op() == plan_ops::kSend;
        links_[sends ? Ends{stage, peer} : Ends{peer, stage}][sends ? 0 : 1].push_back(
            {own.next, step->stream(), own.time});
        own.waiting.insert(own.next);
      } else if (std::deque<int64_t>& times = own.unfinished[step->stream()]; !times.empty()) {
        own.time = std::max(own.time, times.front());
        times.pop_front();
      } else {
        return;
      }
    }
  }

  // When the link's next transfer happens. Ties go to the one that holds back fewer earlier starts.
  std::pair<int64_t, int> turn_of(const Ends& ends, const Starts& starts) const {
    std::pair<int64_t, int> turn = {0, 0};
    for (const int side : {0, 1}) {
      turn.first = std::max(turn.first, starts[side].front().time);
      turn.second += *stages_[ends[side]].waiting.begin() != starts[side].front().task ? 1 : 0;
    }
    return turn;
  }

  bool complete_earliest() {
    auto earliest = links_.end();
    std::pair<int64_t, int> earliest_turn = {std::numeric_limits<int64_t>::max(), 0};
    for (auto link = links_.begin(); link != links_.end(); ++link) {
      const auto& [ends, starts] = *link;
      if (!starts[0].empty() && !starts[1].empty() && turn_of(ends, starts) < earliest_turn) {
        earliest = link;
        earliest_turn = turn_of(ends, starts);
      }
    }
    if (earliest == links_.end()) {
      return false;
    }
    auto& [ends, starts] = *earliest;
    for (const int side : {0, 1}) {
      const Start start = starts[side].front();
      starts[side].pop_front();
      StagePlay& own = stages_[ends[side]];
      own.waiting.erase(start.task);
      own.order.push_back(start.task);
      own.unfinished[start.stream].push_back(earliest_turn.first);
      advance(ends[side]);
    }
    return true;
  }

  static void apply_order(StagePlay& own) {
    const std::set<int> starts(own.order.begin(), own.order.end());
    Tasks ordered;
    auto next = own.order.begin();
    for (int task = 0; task < own.tasks->size(); ++task) {
      if (!starts.contains(task)) {
        *ordered.Add() = own.tasks->Get(task);
      }
      for (; next != own.order.end() && *next <= task; ++next) {
        *ordered.Add() = own.tasks->Get(*next);
      }
    }
    LOCKSTEP_CHECK(ordered.size() == own.tasks->size());
    own.tasks->Swap(&ordered);
  }

  const bool puts_off_weights_;
  std::vector<StagePlay> stages_;
  std::map<Ends, Starts> links_;
};

}  // namespace

void order_transfers(plan::Plan& plan) {
  Play(plan, &plan::Stage::mutable_schedule).reorder();
  Play(plan, &plan::Stage::mutable_evaluation).reorder();
}

}  // namespace lockstep

// One rank stands for each stage. Its host takes steps in order and stops only at a finish. Each of
// its streams completes the work at its head once every partner has that work at its own head.
// Nothing that is possible ever becomes impossible, so one order of play decides for all orders.
#include <deque>

#include "runtime/plan/verifier/checks.h"

namespace lockstep::verifier {
namespace {

struct Step {
  Site site;
  bool is_computing = false;  // Or else its instruction starts or finishes work.
  double cost = 0;
};

struct Started {
  Site site;
  double time = 0;
  double cost = 0;
};

struct StreamState {
  std::deque<Started> waiting;
  std::deque<double> completed;  // The times of work that has no finish yet.
  double free_from = 0;
};

struct StageState {
  std::deque<Step> steps;
  std::array<StreamState, kStreamCount> streams;
  double time = 0;
  StageTimes times;
};

bool meets_other_stages(const plan::Instruction& instruction) {
  return !instruction.stages().empty() || instruction.stream() > plan::Instruction::STATE;
}

// Collectives within a stage cannot wait on another stage unless one that can is among them.
void add_steps(const Call& call, double cost, const std::function<double(const Site&)>& site_cost,
               StageState& stage) {
  const bool meets_others = std::ranges::any_of(call.function->instructions(), meets_other_stages);
  if (!meets_others || !site_cost) {
    stage.steps.push_back({{call}, true, cost});
  }
  for (int index = 0; meets_others && index < call.function->instructions_size(); ++index) {
    const Site site = {call, index};
    const bool is_computing = site.instruction().stream() == plan::Instruction::COMPUTE;
    if (site_cost || !is_computing) {
      stage.steps.push_back({site, is_computing, site_cost ? site_cost(site) : 0});
    }
  }
}

void compute(const Step& step, StageState& stage) {
  const Site& site = step.site;
  std::vector<Span>& spans = stage.times.spans;
  if (spans.empty() || spans.back().function != site.function ||
      spans.back().micro_batch != site.micro_batch) {
    spans.push_back({site.function, site.micro_batch, site.task != nullptr ? site.task->count() : 1,
                     stage.time});
  }
  spans.back().end = stage.time += step.cost;
}

// Returns whether it could be taken.
bool take(const Step& step, StageState& stage) {
  if (step.is_computing) {
    if (step.cost > 0) {
      compute(step, stage);
    }
    return true;
  }
  StreamState& stream = stage.streams[step.site.instruction().stream()];
  if (starts_work(step.site.instruction())) {
    stream.waiting.push_back({step.site, stage.time, step.cost});
    return true;
  }
  if (stream.completed.empty()) {
    // check_memory() reports a finish that nothing was started for.
    return stream.waiting.empty();
  }
  stage.time = std::max(stage.time, stream.completed.front());
  stream.completed.pop_front();
  return true;
}

// The stream of `stage` that has the partner of `own` at its head, if one has.
StreamState* partner_in(StageState& stage, const Site& own) {
  for (StreamState& stream : stage.streams) {
    if (stream.waiting.empty()) {
      continue;
    }
    const plan::Instruction& mine = own.instruction();
    const plan::Instruction& head = stream.waiting.front().site.instruction();
    const bool is_partner =
        is_transfer(mine)
            ? is_transfer(head) && head.op() != mine.op() && head.stages(0) == own.stage
            : head.stream() == mine.stream() && std::ranges::equal(head.stages(), mine.stages());
    if (is_partner) {
      return &stream;
    }
  }
  return nullptr;
}

bool complete_head(StreamState& own, std::vector<StageState>& stages) {
  if (own.waiting.empty()) {
    return false;
  }
  const Site& site = own.waiting.front().site;
  std::vector<StreamState*> members = {&own};
  for (const int64_t other : site.instruction().stages()) {
    if (other != site.stage && members.emplace_back(partner_in(stages[other], site)) == nullptr) {
      return false;
    }
  }
  double time = 0;
  for (const StreamState* member : members) {
    time = std::max({time, member->free_from, member->waiting.front().time});
  }
  time += own.waiting.front().cost;
  for (StreamState* member : members) {
    member->waiting.pop_front();
    member->completed.push_back(member->free_from = time);
  }
  return true;
}

absl::Status check_all_ended(const std::vector<StageState>& stages) {
  std::string waits;
  for (const StageState& stage : stages) {
    if (!stage.steps.empty()) {
      const StreamState& stream = stage.streams[stage.steps.front().site.instruction().stream()];
      absl::StrAppend(&waits, "\n  ", stream.waiting.front().site.describe());
    }
  }
  return waits.empty() ? absl::OkStatus()
                       : refusal(
                             "it deadlocks. Each of these waits for a partner that cannot "
                             "start until another has ended:",
                             waits);
}

}  // namespace

absl::StatusOr<std::vector<StageTimes>> simulate(
    const plan::Plan& plan, absl::FunctionRef<double(const plan::Function&)> cost,
    const std::function<double(const Site&)>& site_cost) {
  std::vector<StageState> stages(plan.stages_size());
  for (int stage = 0; stage < plan.stages_size(); ++stage) {
    RETURN_IF_ERROR(for_each_call(plan, stage, 1, [&](const Call& call) {
      const auto count = static_cast<double>(call.task != nullptr ? call.task->count() : 1);
      add_steps(call, count * cost(*call.function), site_cost, stages[stage]);
      return absl::OkStatus();
    }));
  }
  for (bool has_advanced = true; std::exchange(has_advanced, false);) {
    for (StageState& stage : stages) {
      for (; !stage.steps.empty() && take(stage.steps.front(), stage); stage.steps.pop_front()) {
        has_advanced = true;
      }
      for (StreamState& stream : stage.streams) {
        has_advanced |= complete_head(stream, stages);
      }
    }
  }
  RETURN_IF_ERROR(check_all_ended(stages));
  std::vector<StageTimes> times(stages.size());
  std::ranges::transform(stages, times.begin(), [](StageState& stage) {
    return StageTimes{std::move(stage.times.spans), stage.time};
  });
  return times;
}

}  // namespace lockstep::verifier

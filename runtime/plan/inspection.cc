#include "runtime/plan/inspection.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "runtime/job/values.h"
#include "runtime/plan/gpu_plan.h"
#include "runtime/plan/verifier/checks.h"

namespace lockstep {
namespace {

std::vector<Work> work_in(const plan::Stage& stage) {
  std::vector<Work> order;
  for (const plan::Task& task : stage.schedule()) {
    if (const std::optional<Work> work = work_of(stage.functions(task.function()))) {
      order.push_back({work->phase, work->chunk, task.micro_batch()});
    }
  }
  return order;
}

std::string describe_schedule(const plan::Stage& stage, const Layout& layout) {
  constexpr size_t kMostShown = 48;
  const std::vector<Work> order = work_in(stage);
  if (order.empty()) {
    return absl::StrCat(layout.accumulation, " x (forward, backward), update");
  }
  std::string text;
  for (const Work& work : std::span(order).first(std::min(order.size(), kMostShown))) {
    absl::StrAppend(&text, std::string(1, "FBW"[static_cast<int>(work.phase)]), work.micro_batch,
                    layout.chunks_per_stage > 1 ? absl::StrCat(".", work.chunk) : "", " ");
  }
  if (order.size() > kMostShown) {
    absl::StrAppend(&text, "and ", order.size() - kMostShown, " more, ");
  }
  return text + "update";
}

std::string describe_weights(const plan::Stage& stage) {
  std::vector<std::string> names;
  std::map<std::string, int64_t> held;  // ZeRO may split a master weight and not its rounded copy.
  for (const plan::Global& global : stage.globals()) {
    const bool is_weight =
        global.role() == plan::Global::PARAMETER || global.role() == plan::Global::FROZEN;
    if (is_weight) {
      names.push_back(global.source());
    }
    if (is_weight || global.role() == plan::Global::ROUNDED) {
      int64_t& most = held[global.source()];
      most = std::max(most,
                      bytes_of(global.buffer()) / element_bytes(element_type_of(global.buffer())));
    }
  }
  int64_t elements = 0;
  for (const auto& [name, count] : held) {
    elements += count;
  }
  return names.empty() ? "none"
                       : absl::StrCat(names.size(), " tensors from ", names.front(), " to ",
                                      names.back(), "; ", elements, " parameters a rank");
}

std::string describe_members(const plan::Instruction& instruction, const Layout& layout) {
  std::vector<std::string> parts;
  if (!instruction.stages().empty()) {
    parts.push_back((is_transfer(instruction) ? "stage " : "stages ") +
                    absl::StrJoin(instruction.stages(), ","));
  }
  for (const plan::Axis& axis : instruction.group().axes()) {
    const char* outer = axis.stride() < layout.ranks_per_row() ? "context " : "data ";
    parts.push_back(absl::StrCat(axis.stride() < layout.tensor ? "tensor " : outer, axis.size()));
  }
  return absl::StrJoin(parts, " x ");
}

std::string describe_traffic(const plan::Plan& plan, int stage) {
  const std::vector<Traffic> all = traffic_of(plan, stage);
  std::string text = all.empty()
                         ? "  Collectives: none\n"
                         : "  Collectives in a step, with their tensors' bytes for full rows:\n";
  for (const auto& [op, members, calls, bytes] : all) {
    absl::StrAppendFormat(&text, "    %-15s %-24s %7d calls %14d bytes (%s)\n", op, members, calls,
                          bytes, format_bytes(bytes));
  }
  return text;
}

}  // namespace

std::vector<Traffic> traffic_of(const plan::Plan& plan, int stage) {
  const plan::Stage& own = plan.stages(stage);
  const Layout layout = layout_of(plan);
  std::map<const plan::Function*, int64_t> runs = {{update_of(own), 1}};
  for (const plan::Task& task : own.schedule()) {
    runs[&own.functions(task.function())] += task.count();
  }
  std::map<std::pair<std::string, std::string>, Traffic> totals;
  for (const auto [function, count] : runs) {
    for (const plan::Instruction& instruction : function->instructions()) {
      const auto add = [&](const std::string& op, const std::string& members, int64_t bytes) {
        Traffic& total = totals[{op, members}];
        total = {op, members, total.calls + count, total.bytes + count * bytes};
      };
      if (starts_work(instruction)) {
        add(instruction.op(), describe_members(instruction, layout), payload_bytes(instruction));
      } else if (sends_tokens(instruction)) {
        add(plan_ops::kAllToAll, absl::StrCat("experts ", size_of(instruction.peers())),
            travelling_bytes(instruction));
      }
    }
  }
  std::vector<Traffic> all(totals.size());
  std::ranges::transform(totals, all.begin(), [](const auto& entry) { return entry.second; });
  return all;
}

std::optional<Work> work_of(const plan::Function& function) {
  for (size_t phase = 0; phase < kPhaseNames.size(); ++phase) {
    const std::string prefix = absl::StrCat(kPhaseNames[phase], ".");
    if (int64_t chunk = 0; function.name().starts_with(prefix) &&
                           absl::SimpleAtoi(function.name().substr(prefix.size()), &chunk)) {
      return Work{static_cast<Phase>(phase), chunk};
    }
  }
  return std::nullopt;
}

double held_micro_batches(const plan::Plan& plan, int stage) {
  const Layout layout = layout_of(plan);
  const Phase last =
      Pipeline{layout.schedule}.puts_off_weights() ? Phase::kWeights : Phase::kBackward;
  int64_t held = 0;
  int64_t most = 1;
  for (const Work& work : work_in(plan.stages(stage))) {
    held += (work.phase == Phase::kForward ? 1 : 0) - (work.phase == last ? 1 : 0);
    most = std::max(most, held);
  }
  return static_cast<double>(most) / static_cast<double>(layout.chunks_per_stage);
}

absl::StatusOr<double> idle_time(const plan::Plan& plan, double forward, double backward,
                                 double weights) {
  const Layout layout = layout_of(plan);
  const std::array costs = {
      forward, backward + (Pipeline{layout.schedule}.puts_off_weights() ? 0 : weights), weights};
  const auto cost = [&](const plan::Function& function) {
    const std::optional<Work> work = work_of(function);
    return work ? costs[static_cast<int>(work->phase)] / layout.chunks_per_stage : 0;
  };
  ASSIGN_OR_RETURN(const std::vector<verifier::StageTimes> stages, verifier::simulate(plan, cost));
  double idle = 0;
  for (const verifier::StageTimes& times : stages) {
    double gaps = 0;
    for (size_t index = 1; index < times.spans.size(); ++index) {
      gaps += times.spans[index].start - times.spans[index - 1].end;
    }
    idle = std::max(idle, gaps);
  }
  return idle;
}

absl::StatusOr<std::string> inspect(const plan::Plan& plan,
                                    const KeyGroups<DeviceKeys, NumericsKeys, LayoutKeys>& job) {
  const Layout layout = layout_of(plan);
  std::string text = absl::StrCat("Mesh: ", layout.ranks(), " rank(s): ", layout.describe(), "\n");
  const char* half = job.bf16 ? "bf16" : "fp16";
  absl::StrAppend(&text, "Arithmetic: ", job.bf16 || job.fp16 ? half : "float32", ", ",
                  job.numerics, "; recompute ", job.recompute ? job.recompute_granularity : "off",
                  "\n");
  if (layout.pipeline > 1) {
    ASSIGN_OR_RETURN(const double idle, idle_time(plan, 1, 1, 1));
    absl::StrAppendFormat(&text, "Idle: %.1f%% of a step, if F = B = W and transfers are free\n",
                          100 * idle / (idle + 3.0 * layout.accumulation));
  }
  if (plan.has_sampler()) {
    const SamplerShape shape = sampler_shape_of(plan);
    absl::StrAppend(&text, "Sampler: ", shape.replies, " replies of ", shape.reply_room,
                    " tokens and ", shape.prompts, " prompts of ", shape.prompt_room,
                    " on each data rank, in the memory of the activations\n");
  }
  const std::vector<MemoryUse> memory = memory_on_device(job, plan);
  for (int index = 0; index < plan.stages_size(); ++index) {
    const plan::Stage& stage = plan.stages(index);
    absl::StrAppend(&text, "\nStage ", index, ", ", verifier::describe_ranks(plan, index),
                    "\n  Weights: ", describe_weights(stage),
                    "\n  Memory of a rank: ", memory[index].describe(),
                    "\n  Schedule: ", describe_schedule(stage, layout),
                    "\n  Micro-batches held: ", held_micro_batches(plan, index), "\n",
                    describe_traffic(plan, index));
  }
  return text;
}

}  // namespace lockstep

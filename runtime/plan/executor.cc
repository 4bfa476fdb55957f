#include "runtime/plan/executor.h"

#include "common/step_names.h"
#include "runtime/plan/plan_check.h"
#include "runtime/train/step_buffers.h"
#include "runtime/transport/collectives.h"

namespace lockstep {
namespace {

struct BoundInstruction {
  const plan::Instruction* source;
  KernelCall call;
  RankGroup group;
};

std::optional<StateRole> state_role(plan::Global::Role role) {
  switch (role) {
    case plan::Global::PARAMETER:
      return StateRole::kParameter;
    case plan::Global::FROZEN:
      return StateRole::kFrozen;
    case plan::Global::GRADIENT:
      return StateRole::kGradient;
    case plan::Global::FIRST_MOMENT:
      return StateRole::kFirstMoment;
    case plan::Global::SECOND_MOMENT:
      return StateRole::kSecondMoment;
    default:
      return std::nullopt;
  }
}

class Executor final : public Engine {
 public:
  Executor(std::shared_ptr<const plan::Plan> plan, Device& device, Transport& transport,
           std::byte* arena)
      : plan_(std::move(plan)),
        device_(device),
        collectives_(device, transport),
        rank_(transport.rank()),
        arena_(arena) {
    for (const plan::Global& global : plan_->globals()) {
      bind(global);
    }
    for (const plan::Function& function : plan_->functions()) {
      std::vector<BoundInstruction>& bound = functions_[function.name()];
      for (const plan::Instruction& instruction : function.instructions()) {
        if (group_of(instruction.first_of()).index == 0) {
          bound.push_back(bind(instruction));
        }
      }
    }
  }

  const std::vector<StateTensor>& state() const override { return state_; }

  absl::Status accumulate_gradients(MicroBatchSource micro_batch) override {
    for (int64_t index = 0; index < plan_->layout().accumulation(); ++index) {
      RETURN_IF_ERROR(inputs_.upload(device_, micro_batch(index)));
      RETURN_IF_ERROR(run(step_names::kMicroBatch));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<UpdateResult> update(float learning_rate, int32_t number) override {
    RETURN_IF_ERROR(inputs_.upload_schedule(device_, learning_rate, number));
    RETURN_IF_ERROR(run(step_names::kUpdate));
    return outputs_.download(device_, state_);
  }

 private:
  RankGroup group_of(const plan::Group& group) const {
    std::vector<RankAxis> axes;
    for (const plan::Axis& axis : group.axes()) {
      axes.push_back({axis.size(), axis.stride()});
    }
    return group_along(axes, rank_);
  }

  TensorView bind(const plan::Buffer& buffer) {
    return {arena_ + buffer.offset(), element_type_of(buffer),
            Shape(buffer.shape().begin(), buffer.shape().end()),
            buffer.live().empty() ? nullptr : inputs_.live_counts(buffer.live(), buffer.shape(0))};
  }

  void bind(const plan::Global& global) {
    const TensorView view = bind(global.buffer());
    if (const std::optional<StateRole> role = state_role(global.role())) {
      Shape origin;
      for (const plan::Group& split : global.splits()) {
        origin.push_back(group_of(split).index * view.shape[origin.size()]);
      }
      state_.push_back({*role, global.source(),
                        Shape(global.real_shape().begin(), global.real_shape().end()), origin, view,
                        group_of(global.replicas()).index == 0, global.mean(), global.deviation()});
    } else if (global.role() == plan::Global::INPUT) {
      inputs_.add(global.source(), view);
    } else if (!global.mean_over().empty()) {
      outputs_.metrics.push_back({global.source(), global.mean_over(), view});
    } else if (global.source() == step_names::kGradientNorm) {
      outputs_.gradient_norm = view;
    } else if (global.source() == step_names::kFaults) {
      outputs_.faults = view;
    }
  }

  BoundInstruction bind(const plan::Instruction& instruction) {
    BoundInstruction bound = {&instruction, {instruction.op()}, group_of(instruction.group())};
    for (const plan::Buffer& buffer : instruction.inputs()) {
      bound.call.inputs.push_back(bind(buffer));
    }
    for (const plan::Buffer& buffer : instruction.outputs()) {
      bound.call.outputs.push_back(bind(buffer));
    }
    for (const plan::Attribute& attribute : instruction.attributes()) {
      bound.call.attributes.emplace_back(
          attribute.name(), std::vector(attribute.values().begin(), attribute.values().end()));
    }
    bound.call.workspace =
        std::span(arena_ + instruction.workspace_offset(), instruction.workspace_bytes());
    bound.call.shard_index = bound.group.index;
    return bound;
  }

  absl::Status run(const std::string& function) {
    for (const BoundInstruction& instruction : functions_.at(function)) {
      if (const absl::Status status = run(instruction); !status.ok()) {
        return failure("rank ", rank_, ", ", instruction.call.kernel, " in ",
                       instruction.source->location(), ": ", status.message());
      }
    }
    return absl::OkStatus();
  }

  absl::Status run(const BoundInstruction& instruction) {
    const KernelCall& call = instruction.call;
    if (call.kernel == kAllReduceOp) {
      return collectives_.all_reduce(instruction.group, call.outputs[0], call.workspace);
    }
    if (call.kernel == kAllGatherOp) {
      return collectives_.all_gather(instruction.group, call.inputs.at(0),
                                     call.integer("dimension"), call.outputs[0], call.workspace);
    }
    return device_.launch(Stream::kCompute, call);
  }

  const std::shared_ptr<const plan::Plan> plan_;
  Device& device_;
  Collectives collectives_;
  const int rank_;
  std::byte* const arena_;
  std::vector<StateTensor> state_;
  StepInputs inputs_;
  StepOutputs outputs_;
  std::map<std::string, std::vector<BoundInstruction>> functions_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> make_executor(std::shared_ptr<const plan::Plan> plan,
                                                      Device& device, Transport& transport) {
  RETURN_IF_ERROR(check_plan(*plan, device));
  ASSIGN_OR_RETURN(std::byte* const arena, device.allocate_arena(plan->arena_bytes()));
  return std::make_unique<Executor>(std::move(plan), device, transport, arena);
}

}  // namespace lockstep

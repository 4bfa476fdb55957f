#include "runtime/plan/plan_parts.h"

#include "common/step_names.h"
#include "runtime/abi/signature.h"

namespace lockstep {

bool is_collective(const plan::Instruction& instruction) {
  const std::string& op = instruction.op();
  return op == plan_ops::kAllReduce || op == plan_ops::kReduceScatter ||
         op == plan_ops::kAllGather || op == plan_ops::kAllToAll;
}

bool is_transfer(const plan::Instruction& instruction) {
  return instruction.op() == plan_ops::kSend || instruction.op() == plan_ops::kReceive;
}

bool is_on_experts(const plan::Instruction& instruction) {
  return abi::expert_signatures().contains(instruction.op());
}

// The backward pass sends a gradient with each token.
int64_t travelling_bytes(const plan::Instruction& instruction) {
  return (instruction.op() == "experts" ? 2 : 3) * bytes_of(instruction.inputs(0)) *
         instruction.inputs(2).shape(2) / size_of(instruction.group());
}

ElementType element_type_of(const plan::Buffer& buffer) {
  static_assert(plan::Buffer::INT64 == static_cast<int>(ElementType::kInt64) &&
                plan::Buffer::FLOAT16 == static_cast<int>(ElementType::kFloat16));
  return static_cast<ElementType>(buffer.type());
}

int64_t bytes_of(const plan::Buffer& buffer) {
  int64_t bytes = element_bytes(element_type_of(buffer));
  for (const int64_t size : buffer.shape()) {
    bytes *= size;
  }
  return bytes;
}

int64_t payload_bytes(const plan::Instruction& instruction) {
  const auto total = [](const auto& buffers) {
    int64_t bytes = 0;
    for (const plan::Buffer& buffer : buffers) {
      bytes += bytes_of(buffer);
    }
    return bytes;
  };
  return std::max(total(instruction.inputs()), total(instruction.outputs()));
}

int64_t attribute_of(const plan::Instruction& instruction, const char* name) {
  for (const plan::Attribute& attribute : instruction.attributes()) {
    if (attribute.name() == name && !attribute.values().empty() &&
        std::abs(attribute.values(0)) < 0x1p53) {
      return static_cast<int64_t>(attribute.values(0));
    }
  }
  return -1;
}

int64_t size_of(const plan::Group& group) {
  int64_t size = 1;
  for (const plan::Axis& axis : group.axes()) {
    size *= axis.size();
  }
  return size;
}

RankGroup ranks_of(const plan::Group& group, int rank) {
  std::vector<RankAxis> axes;
  for (const plan::Axis& axis : group.axes()) {
    axes.push_back({axis.size(), axis.stride()});
  }
  return group_along(axes, rank);
}

RowSharers::RowSharers(const plan::Group& group, int64_t tensor_degree) {
  for (const plan::Axis& axis : group.axes()) {
    *(axis.stride() >= tensor_degree ? of_blocks : of_tokens).add_axes() = axis;
  }
}

RankGroup members_of(const Layout& layout, const plan::Instruction& instruction, int rank) {
  RankGroup own = ranks_of(instruction.group(), rank);
  if (instruction.stages().empty()) {
    return own;
  }
  RankGroup all;
  for (const int64_t stage : instruction.stages()) {
    const int64_t distance = (stage - layout.stage_of(rank)) * layout.ranks_per_stage();
    all.index = distance == 0 ? all.size() + own.index : all.index;
    for (const int member : own.ranks) {
      all.ranks.push_back(static_cast<int>(member + distance));
    }
  }
  return all;
}

bool is_native_sum(const plan::Instruction& instruction, AddsUp adds_up) {
  return instruction.op() == plan_ops::kAllReduce &&
         std::ranges::equal(instruction.inputs(), instruction.outputs(), adds_up, element_type_of,
                            element_type_of);
}

void for_each_route(const plan::Plan& plan, int rank, AddsUp adds_up,
                    absl::FunctionRef<void(const Route&, RouteUse)> visit) {
  const Layout layout = layout_of(plan);
  for (const plan::Function& function :
       plan.stages(static_cast<int>(layout.stage_of(rank))).functions()) {
    for (const plan::Instruction& instruction : function.instructions()) {
      if (sends_tokens(instruction)) {
        visit({Stream::kCommunication, ranks_of(instruction.peers(), rank).ranks},
              {.exchanges = true});
      }
      if (!starts_work(instruction) || ranks_of(instruction.first_of(), rank).index != 0) {
        continue;
      }
      std::vector<int> ranks = members_of(layout, instruction, rank).ranks;
      if (is_transfer(instruction)) {
        ranks.insert(instruction.op() == plan_ops::kSend ? ranks.begin() : ranks.end(), rank);
      }
      const bool is_native = is_native_sum(instruction, adds_up);
      visit({static_cast<Stream>(instruction.stream()), ranks},
            {!is_native, is_native ? payload_bytes(instruction) : 0});
    }
  }
}

std::map<std::string, WeightList> stacks_of(const plan::Plan& plan) {
  std::map<std::string, WeightList> stacks;
  for (const auto* weights : {&plan.weights(), &plan.frozen_weights()}) {
    for (const plan::Weight& weight : *weights) {
      for (const plan::Weight& part : weight.parts()) {
        stacks[weight.name()].push_back({part.name(), {part.shape().begin(), part.shape().end()}});
      }
    }
  }
  return stacks;
}

Layout layout_of(const plan::Plan& plan) {
  const plan::Layout& stored = plan.layout();
  return {.data = stored.data(),
          .tensor = stored.tensor(),
          .micro_batch = stored.micro_batch(),
          .accumulation = stored.accumulation(),
          .grains = stored.grains(),
          .pipeline = plan.stages_size(),
          .chunks_per_stage = stored.chunks_per_stage(),
          .schedule = schedule_named(stored.schedule()).value_or(Schedule::k1F1B),
          .sharding = stored.sharding(),
          .sharding_level = stored.sharding_level(),
          .sequence_parallel = stored.sequence_parallel(),
          .context = stored.context() != 0 ? stored.context() : 1,
          .expert = stored.expert() != 0 ? stored.expert() : 1};
}

void set_layout(const Layout& layout, plan::Plan& plan) {
  plan::Layout& stored = *plan.mutable_layout();
  stored.set_data(layout.data);
  stored.set_tensor(layout.tensor);
  stored.set_micro_batch(layout.micro_batch);
  stored.set_accumulation(layout.accumulation);
  stored.set_grains(layout.grains);
  stored.set_chunks_per_stage(layout.chunks_per_stage);
  stored.set_schedule(name_of(layout.schedule));
  stored.set_sharding(layout.sharding);
  stored.set_sharding_level(layout.sharding_level);
  stored.set_sequence_parallel(layout.sequence_parallel);
  stored.set_context(layout.context);
  stored.set_expert(layout.expert);
}

SamplerShape sampler_shape_of(const plan::Plan& plan) {
  const plan::Sampler& stored = plan.sampler();
  return {stored.replies(),     stored.prompts(),   stored.reply_room(),
          stored.prompt_room(), stored.positions(), stored.step().layout().accumulation()};
}

void set_sampler_shape(const SamplerShape& shape, plan::Plan& plan) {
  plan::Sampler& stored = *plan.mutable_sampler();
  stored.set_replies(shape.replies);
  stored.set_prompts(shape.prompts);
  stored.set_reply_room(shape.reply_room);
  stored.set_prompt_room(shape.prompt_room);
  stored.set_positions(shape.positions);
}

MemoryUse memory_of(const plan::Stage& stage) {
  std::map<plan::Global::Role, int64_t> bytes;
  for (const plan::Global& global : stage.globals()) {
    bytes[global.role()] += bytes_of(global.buffer());
  }
  MemoryUse use = {
      .total = stage.arena_bytes(),
      .weights = bytes[plan::Global::ROUNDED],
      .reference = bytes[plan::Global::REFERENCE],
      .gradients = bytes[plan::Global::GRADIENT],
      .optimizer = bytes[plan::Global::FIRST_MOMENT] + bytes[plan::Global::SECOND_MOMENT]};
  (use.weights > 0 ? use.optimizer : use.weights) += bytes[plan::Global::PARAMETER];
  use.weights += bytes[plan::Global::FROZEN];
  return use;
}

std::vector<MemoryUse> memory_by_stage(const plan::Plan& plan) {
  std::vector<MemoryUse> uses(plan.stages_size());
  std::ranges::transform(plan.stages(), uses.begin(), memory_of);
  return uses;
}

const plan::Function* update_of(const plan::Stage& stage) {
  const auto found =
      std::ranges::find(stage.functions(), step_names::kUpdate, &plan::Function::name);
  return found == stage.functions().end() ? nullptr : &*found;
}

}  // namespace lockstep

// What a signature cannot say about experts.
#include "runtime/plan/verifier/experts.h"

#include "common/expert_rooms.h"
#include "runtime/io/safetensors_header.h"
#include "runtime/plan/verifier/checks.h"

namespace lockstep::verifier {
namespace {

bool is_sound_stack(const plan::Weight& stack) {
  const auto fills_a_row = [&](const plan::Weight& part) {
    return part.shape_size() == 2 && std::ranges::min(part.shape()) > 0 &&
           tensor_bytes({part.shape().begin(), part.shape().end()}, 1) == stack.shape(1);
  };
  return stack.shape_size() == 2 && stack.parts_size() == kExpertMatrices &&
         stack.shape(0) <= kExpertMatrices * kMostExperts &&
         std::ranges::all_of(stack.parts(), fills_a_row);
}

bool has_whole_matrices(const plan::Global& global, const plan::Weight& stack) {
  return std::ranges::equal(global.padded_shape(), stack.shape()) &&
         global.buffer().shape(1) == stack.shape(1);
}

}  // namespace

std::string fault_of_activation(const plan::Instruction& instruction,
                                const rowwise::Expression& expression) {
  const int64_t inner = instruction.inputs(3).shape(1) / instruction.inputs(0).shape(2);
  const bool is_forward = instruction.op() == "experts";
  // Gate, up, the weight and the gradient; then the activation and the three gradients.
  const std::vector<int64_t> wanted =
      is_forward ? std::vector<int64_t>{inner, inner, 1, inner}
                 : std::vector<int64_t>{inner, inner, 1, inner, inner, inner, inner, 1};
  std::vector<int64_t> widths;
  for (const rowwise::Node& input : expression.inputs()) {
    widths.push_back(input.op == rowwise::Op::kToken ? input.width : 0);
  }
  for (size_t result = 0; result < expression.results.size(); ++result) {
    widths.push_back(expression.result_width(result));
  }
  return widths == wanted && expression.inputs().size() == (is_forward ? 3 : 4)
             ? ""
             : absl::StrCat("has an expression that does not fit experts of ", inner, " features");
}

absl::Status check_stacks(const plan::Plan& plan) {
  std::map<std::string, const plan::Weight*> stacks;
  for (const auto* weights : {&plan.weights(), &plan.frozen_weights()}) {
    for (const plan::Weight& weight : *weights) {
      const bool is_repeated = stacks.contains(weight.name());
      if (!weight.parts().empty()) {
        stacks[weight.name()] = &weight;
      }
      if (is_repeated || (!weight.parts().empty() && !is_sound_stack(weight))) {
        return refusal("the weight ", weight.name(), " is no stack of its parts");
      }
    }
  }
  for (int stage = 0; stage < plan.stages_size(); ++stage) {
    for (const plan::Global& global : plan.stages(stage).globals()) {
      const auto stack = stacks.find(global.source());
      if (stack != stacks.end() && !has_whole_matrices(global, *stack->second)) {
        return refusal(describe_ranks(plan, stage), ": the global ", global.source(), " is ",
                       describe(global.buffer()), ", but needs whole matrices of its stack");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::verifier

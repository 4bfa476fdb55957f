#include "runtime/experts/expert_call.h"

#include "runtime/device/expert_operands.h"
#include "runtime/device/rowwise_call.h"

namespace lockstep {
namespace {

constexpr int64_t kGate = 0;
constexpr int64_t kUp = 1;
constexpr int64_t kDown = 2;

ExpertSizes sizes_of(const KernelCall& call, int64_t peers) {
  const TensorView& input = call.inputs[0];
  const TensorView& stack = call.inputs[3];
  return {.rows = input.rows(),
          .row_length = input.shape[1],
          .block = call.has("block") ? call.integer("block") : 0,
          .choices = call.inputs[2].width(),
          .features = input.width(),
          .inner_features = stack.shape[1] / input.width(),
          .own_experts = stack.shape[0] / kExpertMatrices,
          .peers = peers,
          .element_bytes = element_bytes(input.type),
          .is_backward = call.kernel != "experts"};
}

std::vector<TokenGroup> for_part(std::vector<TokenGroup> groups, int64_t part) {
  for (TokenGroup& group : groups) {
    group.matrix += part;
  }
  return groups;
}

}  // namespace

ExpertCall::ExpertCall(const KernelCall& call, int64_t peers)
    : call(call), sizes(sizes_of(call, peers)), rooms(sizes) {}

TensorView ExpertCall::in_workspace(int64_t offset, ElementType type, Shape shape) const {
  return {call.workspace.data() + offset, type, std::move(shape)};
}

SlotViews ExpertCall::slots_in(const ExpertRooms::Slots& room, int64_t first, int64_t count) const {
  const auto view = [&](int64_t offset, ElementType type, int64_t width) {
    return in_workspace(offset + first * width * element_bytes(type), type, {1, count, width});
  };
  SlotViews slots = {view(room.inputs, input().type, sizes.features),
                     view(room.weights, ElementType::kFloat32, 1)};
  if (sizes.is_backward) {
    slots.gradients = view(room.gradients, input().type, sizes.features);
    slots.weight_gradients = view(room.weight_gradients, ElementType::kFloat32, 1);
  }
  return slots;
}

std::vector<KernelCall> ExpertCall::kernels_for(const RoundWork& round) const {
  const auto& [inputs, weights, gradients, weight_gradients] = round.slots;
  const TensorView gate = inner(0, round);
  const TensorView up = inner(1, round);
  const TensorView active = inner(2, round);
  std::vector<KernelCall> kernels;
  if (!sizes.is_backward || !call.has("keeps")) {
    kernels.push_back(product(kGroupedLinear, {inputs}, {gate, up}, kGate, round));
  }
  if (!sizes.is_backward) {
    kernels.push_back(rowwise({gate, up, weights}, {active}));
    kernels.push_back(product(kGroupedLinear, {active}, {inputs}, kDown, round));
    return kernels;
  }
  const TensorView of_gate = inner(3, round);
  const TensorView of_up = inner(4, round);
  const TensorView of_active = inner(5, round);
  kernels.push_back(product(kGroupedInputGrad, {gradients}, {of_active}, kDown, round));
  kernels.push_back(
      rowwise({gate, up, weights, of_active}, {active, of_gate, of_up, weight_gradients}));
  if (sizes.block > 0) {
    kernels.push_back(contribution(gradients, active, kDown, round));
    kernels.push_back(contribution(of_gate, inputs, kGate, round));
    kernels.push_back(contribution(of_up, inputs, kUp, round));
  }
  kernels.push_back(product(kGroupedInputGrad, {of_gate, of_up}, {inputs}, kGate, round));
  return kernels;
}

TensorView ExpertCall::inner(size_t index, const RoundWork& round) const {
  TensorView view = in_workspace(rooms.inner[index], input().type,
                                 {1, round.slots.inputs.shape[1], sizes.inner_features});
  if (index <= kUp && call.has("keeps")) {
    const TensorView& kept = sizes.is_backward ? call.inputs[5 + index] : call.outputs[1 + index];
    view.data = kept.element(round.first_kept * sizes.inner_features);
  }
  return view;
}

KernelCall ExpertCall::product(const char* kernel, std::vector<TensorView> inputs,
                               std::vector<TensorView> outputs, int64_t part,
                               const RoundWork& round) const {
  inputs.push_back(stack());
  return {.kernel = kernel,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .groups = for_part(round.experts, part)};
}

// It takes over the inputs, outputs and attributes by which any kernel adds to a gradient.
KernelCall ExpertCall::contribution(const TensorView& gradient, const TensorView& input,
                                    int64_t part, const RoundWork& round) const {
  std::vector<TensorView> inputs = {gradient, input};
  inputs.insert(inputs.end(), call.inputs.begin() + (call.has("keeps") ? 7 : 5), call.inputs.end());
  return {.kernel = kGroupedWeightGrad,
          .inputs = std::move(inputs),
          .outputs = {call.outputs.end() - 2, call.outputs.end()},
          .attributes = call.attributes,
          .groups = for_part(round.contributions, part)};
}

KernelCall ExpertCall::rowwise(std::vector<TensorView> inputs,
                               std::vector<TensorView> outputs) const {
  return {.kernel = kRowwise,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .expression = call.expression};
}

}  // namespace lockstep

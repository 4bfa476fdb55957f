#include "compiler/planner/cost.h"

#include "runtime/engine/batch.h"
#include "runtime/plan/plan_parts.h"

namespace lockstep::planner {

Cost cost_of(const plan::Instruction& instruction, const RowFill& fill, double row_scale,
             int64_t tensor_degree) {
  const auto extent_of = [&](const plan::Buffer& buffer) {
    // Context ranks wait for the first of them, whose blocks fill first.
    const auto parts =
        static_cast<double>(size_of(RowSharers(buffer.live_tokens(), tensor_degree).of_blocks));
    const double share =
        (buffer.live().ends_with(batch_names::kLabelCounts) ? fill.labels : fill.tokens) *
        std::min(parts, std::max(1 / fill.tokens, 1.0));
    return Extent{{buffer.shape().begin(), buffer.shape().end()},
                  element_type_of(buffer),
                  !buffer.live().empty(),
                  buffer.live().empty() ? 1 : share * row_scale,
                  buffer.is_updated()};
  };
  KernelExtents extents = {.row_scale = row_scale,
                           .visible = fill.visible,
                           .window = attribute_of(instruction, "window"),
                           .block = attribute_of(instruction, "block"),
                           .shards = size_of(instruction.group()),
                           .peers = size_of(instruction.peers()),
                           .keeps = attribute_of(instruction, "keeps") > 0};
  std::ranges::transform(instruction.inputs(), std::back_inserter(extents.inputs), extent_of);
  std::ranges::transform(instruction.outputs(), std::back_inserter(extents.outputs), extent_of);
  Cost cost = lockstep::cost_of(instruction.op(), extents);
  if (cost.is_attention) {
    // Where ranks split attention's tokens, one of them has the long end of the triangle.
    cost.flops *= 2 - static_cast<double>(instruction.outputs(0).shape(1)) /
                          static_cast<double>(instruction.inputs(3).shape(1));
  }
  return cost;
}

}  // namespace lockstep::planner

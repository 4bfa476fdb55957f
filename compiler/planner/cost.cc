#include "compiler/planner/cost.h"

#include "runtime/engine/batch.h"
#include "runtime/plan/plan_parts.h"

namespace lockstep::planner {

Cost cost_of(const plan::Instruction& instruction, const RowFill& fill, double row_scale) {
  const auto extent_of = [&](const plan::Buffer& buffer) {
    const double share =
        buffer.live().ends_with(batch_names::kLabelCounts) ? fill.labels : fill.tokens;
    return Extent{{buffer.shape().begin(), buffer.shape().end()},
                  element_type_of(buffer),
                  !buffer.live().empty(),
                  buffer.live().empty() ? 1 : share * row_scale,
                  buffer.is_updated()};
  };
  KernelExtents extents = {.row_scale = row_scale,
                           .visible = fill.visible,
                           .window = attribute_of(instruction, "window"),
                           .block = attribute_of(instruction, "block")};
  std::ranges::transform(instruction.inputs(), std::back_inserter(extents.inputs), extent_of);
  std::ranges::transform(instruction.outputs(), std::back_inserter(extents.outputs), extent_of);
  return lockstep::cost_of(instruction.op(), extents);
}

}  // namespace lockstep::planner

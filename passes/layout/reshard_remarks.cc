#include "passes/layout/reshard_remarks.h"

#include "common/step_names.h"

namespace lockstep {
namespace {

void remark(mlir::Operation* op, mlir::Value value, mlir::StringAttr cause,
            const llvm::Twine& reason) {
  mlir::InFlightDiagnostic remark = mlir::emitRemark(op->getLoc());
  remark << op->getName() << " reshards an operand of " << dist::byte_size(value.getType())
         << " bytes, since " << reason;
  if (cause) {
    remark << "; the split comes from " << cause.getValue();
  }
}

}  // namespace

void remark_on_conflict(mlir::OpOperand& operand, const dist::FactorRule& rule,
                        const FactorSharding& split) {
  mlir::Operation* op = operand.getOwner();
  const size_t index = operand.getOperandNumber();
  const dist::Sharding given = dist::sharding_of(operand.get());
  const dist::Sharding needed = split.sharding_of_tensor(index);
  for (const auto [dimension, factors, has, needs] :
       llvm::enumerate(rule.tensors()[index], given.dimensions, needed.dimensions)) {
    // What attention has split among context ranks goes back to its tokens as a matter of course.
    const dist::AxisList by_plan = dist::split_before(has.axes, step_names::kContextAxis).major;
    if (dist::strip_prefix(needs.axes, by_plan) ||
        dist::is_ragged(operand.get().getType(), dimension)) {
      continue;
    }
    if (factors.empty()) {
      if (rule.is_named_whole(index, dimension)) {
        remark(op, operand.get(), has.cause,
               "it needs dimension " + llvm::Twine(dimension) + " whole");
      }
      continue;
    }
    const dist::Factor& factor = rule.factors()[factors.front()];
    const dist::AxisList usable = dist::split_axes(has.axes, factor.size).major;
    if (const mlir::StringAttr rival = split.cause_of_rival(factors.front(), usable)) {
      remark(op, operand.get(), has.cause, rival.getValue() + " splits the op another way");
    } else if (factor.sum == dist::Sum::kTree && !factor.is_grained) {
      remark(op, operand.get(), has.cause,
             "it needs dimension " + llvm::Twine(dimension) + " whole");
    } else if (factor.sum == dist::Sum::kTree) {
      remark(op, operand.get(), has.cause, "splitting its sum this way would change the result");
    }
  }
}

void remark_on_conflict(dist::ConstrainOp constraint) {
  const dist::Sharding given = dist::sharding_of(constraint.getInput());
  const dist::Sharding asked = constraint.getSharding().getValue();
  for (const auto [dimension, has] : llvm::enumerate(given.dimensions)) {
    for (const auto [other, wants] : llvm::enumerate(asked.dimensions)) {
      if (other != dimension && wants.cause && dist::overlap(has.axes, wants.axes)) {
        remark(constraint, constraint.getInput(), has.cause,
               wants.cause.getValue() + " splits it another way");
      }
    }
  }
}

}  // namespace lockstep

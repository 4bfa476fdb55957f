#include "common/expert_rooms.h"
#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_SHAREEXPERTSPASS
#include "passes/passes.h.inc"

namespace {

// The most of `axes` that leaves each rank whole subtrees, and whole experts for each of `peers`.
dist::AxisList usable_part(const dist::AxisList& axes, int64_t experts, int64_t grains,
                           int64_t peers) {
  for (int64_t ranks = dist::shard_count(axes); ranks > 1; --ranks) {
    if (dist::shard_count(axes) % ranks == 0 && experts / peers % ranks == 0 &&
        grains % ranks == 0 && is_power_of_two(grains / ranks)) {
      return dist::split_axes(axes, ranks).major;
    }
  }
  return {};
}

struct ShareExperts : impl::ShareExpertsPassBase<ShareExperts> {
  using ShareExpertsPassBase::ShareExpertsPassBase;

  void runOnOperation() override {
    const mlir::SymbolTable symbols(getOperation());
    getOperation().walk([&](ls::ExpertsOp op) {
      ls::GlobalOp stack = ls::accessed_global(op.getStack().getDefiningOp(), symbols);
      // In 16 bits the op reads a rounded copy, which takes its sharding from the parameter.
      if (stack && stack.getFollows()) {
        stack = symbols.lookup<ls::GlobalOp>(*stack.getFollows());
      }
      const int64_t experts = dist::shape_of(op.getWeights()).back();
      if (!stack || degree < 1 || experts % degree != 0) {
        op.emitOpError() << "needs a global stack whose " << experts << " experts divide by "
                         << degree;
        signalPassFailure();
        return;
      }
      share(stack, experts, static_cast<int64_t>(op.getGrains().value_or(1)));
    });
  }

  void share(ls::GlobalOp stack, int64_t experts, int64_t grains) {
    mlir::Builder names(&getContext());
    dist::Sharding sharding = stack.getSharding();
    dist::DimensionSharding& matrices = sharding.dimensions.front();
    matrices.axes = dist::concatenate(
        usable_part(dist::only(matrices.axes, step_names::kTensorAxis), experts, grains, degree),
        {{names.getStringAttr(step_names::kDataAxis), degree}});
    if (degree > 1) {
      matrices.cause = names.getStringAttr("expert_parallel_degree");
    }
    stack.setSharding(sharding);
  }
};

}  // namespace
}  // namespace lockstep

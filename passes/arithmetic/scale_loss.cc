#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_SCALELOSSPASS
#include "passes/passes.h.inc"

namespace {

struct ScaleLoss : impl::ScaleLossPassBase<ScaleLoss> {
  void runOnOperation() override {
    mlir::SymbolTable symbols(getOperation());
    ls::GlobalOp scale =
        ls::add_global(symbols, getOperation().getLoc(), step_names::kLossScale, ls::Role::Input,
                       mlir::RankedTensorType::get({}, mlir::Float32Type::get(&getContext())));
    scale.setSource(step_names::kLossScale);
    getOperation().walk([&](ls::MinimizeOp loss) {
      mlir::ImplicitLocOpBuilder builder(loss.getLoc(), loss);
      const mlir::Type type = loss.getWeights().getType();
      const mlir::Value factors =
          ls::create<ls::BroadcastOp>(builder, type, ls::load(builder, scale));
      loss.getWeightsMutable().assign(
          ls::create<ls::MultiplyOp>(builder, type, {loss.getWeights(), factors}));
    });
  }
};

}  // namespace
}  // namespace lockstep

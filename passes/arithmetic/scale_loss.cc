#include "dialects/tensor/rowwise.h"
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
      rowwise::Builder product;
      const rowwise::Value weight = product.input(rowwise::Op::kToken);
      const rowwise::Built built =
          product.finish(weight * product.input(rowwise::Op::kSharedWeight));
      const mlir::Value weights = loss.getWeights();
      loss.getWeightsMutable().assign(
          ls::create_rowwise(builder, weights.getType(), built, {weights, ls::load(builder, scale)})
              ->getResult(0));
    });
  }
};

}  // namespace
}  // namespace lockstep

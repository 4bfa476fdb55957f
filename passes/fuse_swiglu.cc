#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_FUSESWIGLUPASS
#include "passes/passes.h.inc"

namespace {

void fuse(ls::MultiplyOp product) {
  for (const unsigned side : {0U, 1U}) {
    auto silu = product->getOperand(side).getDefiningOp<ls::SiluOp>();
    if (!silu || !silu->hasOneUse()) {
      continue;
    }
    mlir::ImplicitLocOpBuilder builder(product.getLoc(), product);
    product->replaceAllUsesWith(ls::create<ls::SwigluOp>(
        builder, product.getType(), {silu.getInput(), product->getOperand(1 - side)}));
    product.erase();
    silu.erase();
    return;
  }
}

struct FuseSwiglu : impl::FuseSwigluPassBase<FuseSwiglu> {
  void runOnOperation() override { getOperation().walk(fuse); }
};

}  // namespace
}  // namespace lockstep

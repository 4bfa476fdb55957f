#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_FUSEUPDATEPASS
#include "passes/passes.h.inc"

namespace {

// The op that clears the very memory which the update reads. Null where ZeRO gives it a shard.
ls::ClearOp clearing_of(ls::AdamwOp update) {
  auto load = dist::first_version(update.getGradient()).getDefiningOp<ls::LoadOp>();
  if (!load || load.getType() != update.getGradient().getType()) {
    return nullptr;
  }
  for (mlir::Operation* op = update; op != nullptr; op = op->getNextNode()) {
    if (auto clear = mlir::dyn_cast<ls::ClearOp>(op);
        clear && clear.getGlobal() == load.getGlobal()) {
      return clear;
    }
  }
  return nullptr;
}

void fuse(ls::AdamwOp update) {
  ls::ConvertOp rounding;
  for (mlir::Operation* user : update.getNewWeight().getUsers()) {
    rounding = rounding ? rounding : mlir::dyn_cast<ls::ConvertOp>(user);
  }
  llvm::SmallVector<mlir::Value> operands(update->getOperands());
  std::rotate(operands.begin(), operands.begin() + 1, operands.begin() + 4);
  llvm::SmallVector<mlir::Type> types(mlir::ValueRange(operands).take_back(4).getTypes());
  if (rounding) {
    types.insert(types.begin(), rounding.getType());
  }
  mlir::ImplicitLocOpBuilder builder(update.getLoc(), update);
  auto sweep = ls::create<ls::AdamwSweepOp>(builder, types, operands,
                                            update->getAttrDictionary().getValue());
  if (rounding) {
    rounding.replaceAllUsesWith(sweep.getRounded());
    rounding.erase();
  }
  if (ls::ClearOp clear = clearing_of(update)) {
    ls::StoreOp::create(builder, sweep.getZeros(), clear.getGlobalAttr());
    clear.erase();
  }
  update->replaceAllUsesWith(sweep->getResults().take_back(3));
  update.erase();
}

struct FuseUpdate : impl::FuseUpdatePassBase<FuseUpdate> {
  void runOnOperation() override {
    llvm::SmallVector<ls::AdamwOp> updates;
    getOperation().walk([&](ls::AdamwOp update) { updates.push_back(update); });
    llvm::for_each(updates, fuse);
  }
};

}  // namespace
}  // namespace lockstep

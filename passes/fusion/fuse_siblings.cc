#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_FUSESIBLINGSPASS
#include "passes/passes.h.inc"

namespace {

// A sibling further off would hold its result for long.
constexpr int kMostOpsBetween = 16;

bool can_join(ls::LinearOp first, ls::LinearOp other) {
  return other && other.getInput() == first.getInput() && other.getGrains() == first.getGrains() &&
         other->hasAttr(ls::kAgainName) == first->hasAttr(ls::kAgainName) &&
         other.getWeight().getDefiningOp<ls::LoadOp>();
}

// After any move, isBeforeInBlock() would number all of the block's ops again.
bool lies_between(mlir::Operation* op, mlir::Operation* first, mlir::Operation* last) {
  return llvm::is_contained(
      llvm::make_pointer_range(llvm::make_range(first->getIterator(), last->getIterator())), op);
}

void fuse(llvm::ArrayRef<ls::LinearOp> siblings) {
  ls::LinearOp first = siblings.front();
  llvm::SmallVector<mlir::Value> operands = {first.getInput()};
  llvm::SmallVector<mlir::Type> types;
  for (ls::LinearOp sibling : siblings) {
    // No pass writes a weight, so its load may move.
    if (mlir::Operation* load = sibling.getWeight().getDefiningOp();
        lies_between(load, first, sibling)) {
      load->moveBefore(first);
    }
    operands.push_back(sibling.getWeight());
    types.push_back(sibling.getType());
  }
  mlir::ImplicitLocOpBuilder builder(first.getLoc(), first);
  auto fused =
      ls::create<ls::LinearsOp>(builder, types, operands, first->getAttrDictionary().getValue());
  for (auto [index, product] : llvm::enumerate(fused.getProducts())) {
    siblings[index]->getResult(0).replaceAllUsesWith(product);
    siblings[index]->erase();
  }
}

struct FuseSiblings : impl::FuseSiblingsPassBase<FuseSiblings> {
  void runOnOperation() override {
    llvm::SmallVector<llvm::SmallVector<ls::LinearOp, 3>> families;
    llvm::DenseSet<mlir::Operation*> taken;
    getOperation().walk([&](ls::LinearOp first) {
      if (!first.getGrains() || taken.contains(first) || !can_join(first, first)) {
        return;
      }
      llvm::SmallVector<ls::LinearOp, 3> siblings;
      mlir::Operation* op = first;
      for (int distance = 0; op != nullptr && distance < kMostOpsBetween;
           ++distance, op = op->getNextNode()) {
        if (can_join(first, mlir::dyn_cast<ls::LinearOp>(op)) && taken.insert(op).second) {
          siblings.push_back(mlir::cast<ls::LinearOp>(op));
        }
      }
      families.append(siblings.size() > 1 ? 1 : 0, siblings);
    });
    llvm::for_each(families, fuse);
  }
};

}  // namespace
}  // namespace lockstep

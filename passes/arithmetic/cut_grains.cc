// Decides which dimensions a layout could split, from the ops alone, and fixes the order of the
// sums over them. Nothing here may read a sharding: the result must be the same for every layout.
#include <numeric>

#include "passes/arithmetic/cut_token_sums.h"

namespace lockstep {

#define GEN_PASS_DEF_CUTGRAINSPASS
#include "passes/passes.h.inc"

namespace {

// The grains go to a dimension's factors as the ranks of an axis would, slowest factor first.
std::optional<int64_t> grains_of(mlir::Operation* op, const DimensionClasses& classes,
                                 int64_t grains) {
  const dist::FactorRule rule = mlir::cast<dist::FactorRuleOpInterface>(op).getFactorRule();
  for (const auto [index, tensor] : llvm::enumerate(rule.tensors())) {
    for (const auto [dimension, factors] : llvm::enumerate(tensor)) {
      int64_t left = classes.is_whole(dist::tensor_at(op, index), dimension) ? 1 : grains;
      for (const int factor : factors) {
        const int64_t taken = std::gcd(left, rule.factors()[factor].size);
        if (rule.factors()[factor].is_grained) {
          return taken;
        }
        left /= taken;
      }
    }
  }
  return std::nullopt;
}

// A softmax is no plain sum. Its grains' statistics are gathered, and every rank combines them.
void split_head(ls::HeadOp head) {
  mlir::ImplicitLocOpBuilder builder(head.getLoc(), head);
  llvm::SmallVector<int64_t> shape(dist::shape_of(head.getLogProbs()));
  shape.push_back(static_cast<int64_t>(*head.getGrains()) * kHeadStatistics);
  const mlir::Value statistics =
      ls::create<ls::HeadStatisticsOp>(builder, ls::with_shape(head.getLogProbs().getType(), shape),
                                       head->getOperands(), head->getAttrDictionary().getValue());
  head->replaceAllUsesWith(
      ls::create<ls::HeadLogProbsOp>(builder, head->getResultTypes(), statistics));
  head.erase();
}

struct CutGrains : impl::CutGrainsPassBase<CutGrains> {
  using CutGrainsPassBase::CutGrainsPassBase;

  void runOnOperation() override {
    mlir::ModuleOp module = getOperation();
    if (grains < 1 || grains > kMaxGrains) {
      mlir::emitError(module.getLoc()) << "grains must be from 1 to " << kMaxGrains;
      signalPassFailure();
      return;
    }
    const DimensionClasses classes(module, mlir::SymbolTable(module));
    pad(classes);
    llvm::SmallVector<std::pair<mlir::Operation*, int64_t>> with_token_sums;
    for (mlir::Operation* op : step_ops(module)) {
      if (!mlir::isa<dist::FactorRuleOpInterface>(op)) {
        continue;
      }
      if (std::optional<int64_t> count = grains_of(op, classes, grains)) {
        if (auto keys = mlir::dyn_cast<ls::AttentionKeyValueGradOp>(op)) {
          count = grains_of_query_group(
              dist::shape_of(keys.getQuery()).back() / dist::shape_of(keys.getKey()).back(), *count,
              blocks);
        }
        op->setAttr(ls::kGrainsName, mlir::Builder(op).getI64IntegerAttr(*count));
      }
      if (const int64_t count = grains_of_token_sums(op, classes, grains); count > 1) {
        with_token_sums.emplace_back(op, count);
      }
    }
    for (const auto [op, count] : with_token_sums) {
      cut_token_sums(op, count);
    }
    module.walk(split_head);
  }

  void pad(const DimensionClasses& classes) {
    for (ls::GlobalOp global : getOperation().getOps<ls::GlobalOp>()) {
      global.reshape(classes.padded_shape(global, grains));
    }
    for (mlir::Operation* op : step_ops(getOperation())) {
      for (mlir::Value result : op->getResults()) {
        result.setType(ls::with_shape(result.getType(), classes.padded_shape(result, grains)));
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

// Decides which dimensions a layout could split, from the ops alone, and fixes the order of the
// sums over them. Nothing here may read a sharding: the result must be the same for every layout.
#include <numeric>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/IntEqClasses.h"

#include "passes/tensor_nodes.h"

namespace lockstep {

#define GEN_PASS_DEF_CUTGRAINSPASS
#include "passes/passes.h.inc"

namespace {

// Joins the dimensions that share a slowest factor, and finds what each class allows.
class DimensionClasses {
 public:
  DimensionClasses(mlir::ModuleOp module, const mlir::SymbolTable& symbols)
      : nodes_(module, symbols) {
    unsigned count = 0;
    for (int node = 0; node < nodes_.count(); ++node) {
      first_dimension_.push_back(count);
      count += nodes_.shape(node).size();
    }
    classes_.grow(count);
    whole_.resize(count);
    fixed_size_.resize(count);
    for (mlir::Operation* op : step_ops(module)) {
      if (auto ruled = mlir::dyn_cast<dist::FactorRuleOpInterface>(op)) {
        apply(op, ruled.getFactorRule());
      } else if (mlir::isa<ls::StoreOp>(op)) {
        join(nodes_.of(op->getOperand(0)), nodes_.of(ls::accessed_global(op, symbols)));
      }
    }
    for (ls::GlobalOp global : module.getOps<ls::GlobalOp>()) {
      if (global.getRole() == ls::Role::Input || global.getRole() == ls::Role::Output) {
        const unsigned first = first_dimension_[nodes_.of(global)];
        fixed_size_.set(first, first + global.getTensorType().getRank());
      }
    }
    for (unsigned dimension = 0; dimension < count; ++dimension) {
      const unsigned leader = classes_.findLeader(dimension);
      whole_[leader] = whole_[leader] || whole_[dimension];
      fixed_size_[leader] = fixed_size_[leader] || fixed_size_[dimension];
    }
  }

  bool is_whole(mlir::Value value, size_t dimension) const {
    return whole_[leader(nodes_.of(value), dimension)];
  }

  template <typename Tensor>
  llvm::SmallVector<int64_t> padded_shape(Tensor tensor, int64_t grains) const {
    const int node = nodes_.of(tensor);
    llvm::SmallVector<int64_t> shape(nodes_.shape(node));
    for (auto [dimension, size] : llvm::enumerate(shape)) {
      const unsigned group = leader(node, dimension);
      size = whole_[group] || fixed_size_[group] ? size : padded_size(size, grains);
    }
    return shape;
  }

 private:
  unsigned leader(int node, size_t dimension) const {
    return classes_.findLeader(first_dimension_[node] + dimension);
  }

  void join(int first, int second) {
    for (size_t dimension = 0; dimension < nodes_.shape(first).size(); ++dimension) {
      classes_.join(first_dimension_[first] + dimension, first_dimension_[second] + dimension);
    }
  }

  void apply(mlir::Operation* op, const dist::FactorRule& rule) {
    llvm::SmallDenseMap<int, unsigned> first_with_factor;
    for (const auto [index, tensor] : llvm::enumerate(rule.tensors())) {
      const int node = nodes_.of(dist::tensor_at(op, index));
      for (const auto [position, factors] : llvm::enumerate(tensor)) {
        const unsigned dimension = first_dimension_[node] + position;
        if (factors.empty()) {
          whole_.set(dimension);
          continue;
        }
        // A dimension with inner structure, such as heads, has no end to put zeros at.
        const dist::Factor& factor = rule.factors()[factors.front()];
        if (factor.size != nodes_.shape(node)[position] || !factor.keeps_zeros) {
          fixed_size_.set(dimension);
        }
        classes_.join(dimension,
                      first_with_factor.try_emplace(factors.front(), dimension).first->second);
      }
    }
  }

  TensorNodes nodes_;
  llvm::SmallVector<unsigned> first_dimension_;
  llvm::IntEqClasses classes_;
  llvm::BitVector whole_;
  llvm::BitVector fixed_size_;
};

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
    for (mlir::Operation* op : step_ops(module)) {
      if (!mlir::isa<dist::FactorRuleOpInterface>(op)) {
        continue;
      }
      if (const std::optional<int64_t> count = grains_of(op, classes, grains)) {
        op->setAttr(ls::kGrainsName, mlir::Builder(op).getI64IntegerAttr(*count));
      }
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

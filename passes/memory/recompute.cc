#include "mlir/IR/IRMapping.h"

#include "passes/sections.h"

namespace lockstep {

#define GEN_PASS_DEF_RECOMPUTEPASS
#include "passes/passes.h.inc"

namespace {

class Recomputation {
 public:
  explicit Recomputation(mlir::Block& block) : sections_(find_sections(block)) {
    for (mlir::Operation& op : block) {
      if (sections_.at(&op).is_backward) {
        backward_.push_back(&op);
      }
    }
  }

  void run() {
    // What its own backward pass needs is computed again anyway, so others may share that. The
    // rest, such as a layer's result, is kept for those who need it.
    llvm::DenseSet<mlir::Value> dropped;
    for (mlir::Operation* op : backward_) {
      for (const mlir::Value value : op->getOperands()) {
        if (is_from(value, sections_.at(op).recomputed)) {
          dropped.insert(value);
        }
      }
    }
    for (mlir::Operation* op : backward_) {
      mlir::OpBuilder builder(op);
      for (mlir::OpOperand& operand : op->getOpOperands()) {
        const Section source = sections_.lookup(operand.get().getDefiningOp());
        if (dropped.contains(operand.get()) && source.chunk == sections_.at(op).chunk) {
          operand.set(again(builder, operand.get(), source.recomputed));
        }
      }
    }
  }

 private:
  bool is_from(mlir::Value value, std::optional<int64_t> recomputed) const {
    const Section section = sections_.at(value.getDefiningOp());
    return recomputed && section.recomputed == recomputed && !section.is_backward;
  }

  mlir::Value again(mlir::OpBuilder& builder, mlir::Value value,
                    std::optional<int64_t> recomputed) {
    if (!is_from(value, recomputed)) {
      return value;
    }
    if (!copies_.contains(value)) {
      mlir::Operation* op = value.getDefiningOp();
      const auto operands = llvm::map_to_vector(op->getOperands(), [&](mlir::Value operand) {
        return again(builder, operand, recomputed);
      });
      mlir::Operation* copy = builder.clone(*op, copies_);
      copy->setOperands(operands);
      copy->setAttr(ls::kAgainName, builder.getUnitAttr());
    }
    return copies_.lookup(value);
  }

  const Sections sections_;
  llvm::SmallVector<mlir::Operation*> backward_;
  mlir::IRMapping copies_;
};

struct Recompute : impl::RecomputePassBase<Recompute> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<mlir::func::FuncOp>()) {
      Recomputation(function.front()).run();
    }
  }
};

}  // namespace
}  // namespace lockstep

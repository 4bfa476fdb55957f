#include "mlir/IR/IRMapping.h"

#include "passes/sections.h"

namespace lockstep {

#define GEN_PASS_DEF_REMATERIALIZEPASS
#include "passes/passes.h.inc"

namespace {

// The nodes that making one tensor again may cost.
constexpr int64_t kMostWork = 64;

class Rematerializer {
 public:
  explicit Rematerializer(mlir::Block& block) : block_(block), sections_(find_sections(block)) {}

  void run() {
    llvm::SmallVector<mlir::Operation*> backward;
    for (mlir::Operation& op : block_) {
      if (sections_.at(&op).is_backward) {
        backward.push_back(&op);
      } else if (auto rowwise = mlir::dyn_cast<ls::RowwiseOp>(op)) {
        consider(rowwise);
      }
    }
    for (mlir::Operation* op : backward) {
      mlir::OpBuilder builder(op);
      for (mlir::OpOperand& operand : op->getOpOperands()) {
        operand.set(again(builder, operand.get()));
      }
    }
  }

 private:
  auto backward_users(mlir::Value value) const {
    return llvm::make_filter_range(
        value.getUsers(), [this](mlir::Operation* user) { return sections_.at(user).is_backward; });
  }

  // What it costs the backward pass of `chunk` to have `value`. Empty if it would have to be kept.
  std::optional<int64_t> work_for(mlir::Value value, int64_t chunk) const {
    if (const auto found = work_.find(value); found != work_.end()) {
      const bool is_near = sections_.at(value.getDefiningOp()).chunk == chunk;
      return is_near ? std::optional(found->second) : std::nullopt;
    }
    const bool is_there = value.getDefiningOp<ls::LoadOp>() ||
                          llvm::any_of(backward_users(value), [&](mlir::Operation* user) {
                            return sections_.at(user).chunk == chunk;
                          });
    return is_there ? std::optional<int64_t>(0) : std::nullopt;
  }

  void consider(ls::RowwiseOp op) {
    const int64_t chunk = sections_.at(op).chunk;
    const auto can_take_it_in = [&](mlir::Operation* user) {
      return mlir::isa<ls::RowwiseOp, ls::RowwiseWeightGradOp>(user) &&
             sections_.at(user).chunk == chunk;
    };
    if (op->getNumResults() != 1 ||
        !llvm::all_of(backward_users(op->getResult(0)), can_take_it_in)) {
      return;
    }
    int64_t work = std::ssize(op.getExpression().getValue().nodes);
    for (const mlir::Value operand : op->getOperands()) {
      work += work_for(operand, chunk).value_or(kMostWork);
    }
    if (work <= kMostWork) {
      work_[op->getResult(0)] = work;
    }
  }

  mlir::Value again(mlir::OpBuilder& builder, mlir::Value value) {
    if (!work_.contains(value)) {
      return value;
    }
    if (!copies_.contains(value)) {
      for (const mlir::Value operand : value.getDefiningOp()->getOperands()) {
        again(builder, operand);
      }
      builder.clone(*value.getDefiningOp(), copies_);
    }
    return copies_.lookup(value);
  }

  mlir::Block& block_;
  const Sections sections_;
  llvm::DenseMap<mlir::Value, int64_t> work_;  // Of the values that are not kept.
  mlir::IRMapping copies_;
};

struct Rematerialize : impl::RematerializePassBase<Rematerialize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<mlir::func::FuncOp>()) {
      Rematerializer(function.front()).run();
    }
  }
};

}  // namespace
}  // namespace lockstep

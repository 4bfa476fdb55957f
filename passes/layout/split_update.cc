#include "passes/layout/split_update.h"

#include "mlir/IR/IRMapping.h"

namespace lockstep {
namespace {

using StageList = llvm::SmallVector<int64_t>;

// Follows a sum through the ops that add to it or reduce it, and adds the other stages' to that.
// All stages must reach these reductions in one order. So a gradient's comes at once, and that of a
// sum to which each stage adds other terms comes only where the total is read.
void reduce_over_stages(mlir::Value sum, llvm::ArrayRef<int64_t> stages, bool is_gradient) {
  while (sum.hasOneUse()) {
    mlir::OpOperand& use = *sum.use_begin();
    const mlir::Value next = dist::in_place_result(use);
    if (!next) {
      break;
    }
    sum = next;
  }
  mlir::Operation* place = sum.getDefiningOp()->getNextNode();
  while (!is_gradient && !sum.use_empty() && !llvm::is_contained(place->getOperands(), sum)) {
    place = place->getNextNode();
  }
  mlir::ImplicitLocOpBuilder builder(sum.getLoc(), place);
  auto total = dist::AllReduceOp::create(builder, sum.getType(), sum,
                                         dist::AxesAttr::get(builder.getContext(), {}),
                                         builder.getDenseI64ArrayAttr(stages));
  sum.replaceAllUsesExcept(total.getResult(0), total);
}

class UpdateSplitter {
 public:
  UpdateSplitter(mlir::ModuleOp step, llvm::ArrayRef<mlir::ModuleOp> stages)
      : step_(step),
        symbols_(step),
        all_stages_(llvm::to_vector(llvm::seq<int64_t>(std::ssize(stages)))) {
    for (const auto [index, stage] : llvm::enumerate(stages)) {
      for (mlir::Operation* op : step_ops(stage)) {
        if (const ls::GlobalOp weight = weight_of(ls::accessed_global(op, symbols_))) {
          StageList& holders = holders_[weight];
          holders.append(llvm::is_contained(holders, index) ? 0 : 1, static_cast<int64_t>(index));
        }
      }
    }
  }

  void fill(mlir::ModuleOp stage, int64_t index) {
    mlir::OpBuilder at_start = mlir::OpBuilder::atBlockBegin(stage.getBody());
    for (ls::GlobalOp global : step_.getOps<ls::GlobalOp>()) {
      const ls::GlobalOp weight = weight_of(global);
      if (llvm::is_contained(holders_of(weight), index)) {
        // Each stage has its own part of a gradient.
        mlir::cast<ls::GlobalOp>(at_start.clone(*global))
            .setCopy(weight && global.getRole() != ls::Role::Gradient &&
                     holders_of(weight).front() != index);
      }
    }
    auto update = symbols_.lookup<mlir::func::FuncOp>(step_names::kUpdate);
    mlir::ImplicitLocOpBuilder builder =
        ls::add_function(stage, update.getLoc(), step_names::kUpdate);
    mlir::IRMapping copies;
    for (mlir::Operation& op : update.front().without_terminator()) {
      copy_if_needed(&op, index, builder, copies);
    }
    for (ls::LoadOp load : llvm::to_vector(builder.getBlock()->getOps<ls::LoadOp>())) {
      ls::GlobalOp global = ls::accessed_global(load, symbols_);
      const StageList& holders = holders_of(weight_of(global));
      if ((global.getRole() == ls::Role::Sum || global.getRole() == ls::Role::Gradient) &&
          holders.size() > 1) {
        reduce_over_stages(load, holders, global.getRole() == ls::Role::Gradient);
      }
    }
  }

 private:
  // The weight that `global` is or follows, if any.
  ls::GlobalOp weight_of(ls::GlobalOp global) const {
    if (global && global.getFollows()) {
      return symbols_.lookup<ls::GlobalOp>(*global.getFollows());
    }
    return global && ls::is_weight(global.getRole()) ? global : nullptr;
  }

  const StageList& holders_of(ls::GlobalOp weight) {
    return weight ? holders_.try_emplace(weight, StageList{0}).first->second : all_stages_;
  }

  void copy_if_needed(mlir::Operation* op, int64_t stage, mlir::OpBuilder& builder,
                      mlir::IRMapping& copies) {
    ls::GlobalOp weight = weight_of(ls::accessed_global(op, symbols_));
    for (const mlir::Value operand : op->getOperands()) {
      weight = weight ? weight : weights_.lookup(operand);
    }
    for (const mlir::Value result : op->getResults()) {
      weights_[result] = weight;
    }
    // A weight's term of a sum over all weights counts on one stage only.
    bool adds_term = false;
    for (mlir::OpOperand& operand : dist::in_place_operands(op)) {
      if (weight && !weights_.lookup(operand.get())) {
        adds_term = true;
        weights_.erase(dist::in_place_result(operand));
        copies.map(dist::in_place_result(operand), copies.lookup(operand.get()));
      }
    }
    const StageList& holders = holders_of(weight);
    if (adds_term ? holders.front() == stage : llvm::is_contained(holders, stage)) {
      builder.clone(*op, copies);
    }
  }

  mlir::ModuleOp step_;
  const mlir::SymbolTable symbols_;
  const StageList all_stages_;
  llvm::DenseMap<mlir::Operation*, StageList> holders_;
  // The weight that each of the update's values concerns, if it concerns only one.
  llvm::DenseMap<mlir::Value, ls::GlobalOp> weights_;
};

}  // namespace

void split_globals_and_update(mlir::ModuleOp step, llvm::ArrayRef<mlir::ModuleOp> stages) {
  UpdateSplitter splitter(step, stages);
  for (const auto [index, stage] : llvm::enumerate(stages)) {
    splitter.fill(stage, static_cast<int64_t>(index));
  }
}

}  // namespace lockstep

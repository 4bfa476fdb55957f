// Reverse-mode differentiation of straight-line code. The ops before the last `ls.minimize` are
// visited last to first, so a value's gradient is complete when its defining op is reached.
#include "common/step_names.h"
#include "dialects/tensor/rowwise.h"
#include "passes/sections.h"

namespace lockstep {

#define GEN_PASS_DEF_AUTODIFFPASS
#include "passes/passes.h.inc"

namespace {

struct GradientSlot {
  ls::GlobalOp global;
  uint64_t fault_index = 0;
};

// The globals that the backward pass writes.
struct Gradients {
  llvm::DenseMap<mlir::Operation*, GradientSlot> by_parameter;
  ls::GlobalOp faults;
};

Gradients add_gradient_globals(mlir::ModuleOp module, mlir::SymbolTable& symbols) {
  Gradients gradients;
  for (ls::GlobalOp parameter : llvm::to_vector(module.getOps<ls::GlobalOp>())) {
    if (parameter.getRole() != ls::Role::Parameter) {
      continue;
    }
    ls::GlobalOp global =
        ls::add_global(symbols, parameter.getLoc(), "gradient." + parameter.getSymName(),
                       ls::Role::Gradient, parameter.getTensorType());
    global.setFollows(parameter.getSymName());
    global.setSourceAttr(parameter.getSourceAttr());
    gradients.by_parameter.insert({parameter, {global, gradients.by_parameter.size()}});
  }
  const auto type = mlir::RankedTensorType::get({std::max(1U, gradients.by_parameter.size())},
                                                mlir::IntegerType::get(module.getContext(), 64));
  gradients.faults =
      ls::add_global(symbols, module.getLoc(), step_names::kFaults, ls::Role::Sum, type);
  return gradients;
}

class Differentiator final : public ls::Backward {
 public:
  Differentiator(llvm::ArrayRef<ls::MinimizeOp> losses, const mlir::SymbolTable& symbols,
                 const Gradients& globals)
      : losses_(losses),
        loss_(losses.back()),
        symbols_(symbols),
        globals_(globals),
        builder_(loss_.getLoc(), loss_->getBlock()->getTerminator()) {}

  mlir::LogicalResult run() {
    const llvm::SmallVector<mlir::Operation*> forward = find_trained_values();
    if (llvm::none_of(losses_, [&](ls::MinimizeOp loss) { return is_trained(loss.getTerms()); })) {
      return loss_.emitError("the loss depends on no parameter, so there is nothing to train");
    }
    for (ls::MinimizeOp loss : losses_) {
      add(loss.getTerms(), [&] { return loss.getWeights(); });
    }
    const Sections sections = find_sections(*loss_->getBlock());
    std::optional<Section> section;
    for (mlir::Operation* op : llvm::reverse(forward)) {
      if (section != sections.at(op)) {
        section = sections.at(op);
        begin_section(builder_, {section->chunk, section->recomputed, true});
      }
      current_ = op;
      builder_.setLoc(op->getLoc());
      visit(op);
      if (failed_) {
        return mlir::failure();
      }
    }
    llvm::for_each(losses_, [](ls::MinimizeOp loss) { loss.erase(); });
    return mlir::success();
  }

  mlir::ImplicitLocOpBuilder& builder() override { return builder_; }

  bool is_trained(mlir::Value value) const override { return trained_.contains(value); }

  void add(mlir::Value activation, llvm::function_ref<mlir::Value()> make) override {
    activation = without_annotations(activation);
    if (!trained_.contains(activation)) {
      return;
    }
    if (slot_of(activation).global) {
      fail("it takes a parameter where only an activation can get a gradient");
      return;
    }
    mlir::Value gradient = make();
    if (const mlir::Value earlier = gradients_.lookup(activation)) {
      gradient = ls::create_sum(builder_, earlier, gradient);
    }
    gradients_[activation] = gradient;
  }

  void accumulate(mlir::Value weight,
                  llvm::function_ref<mlir::Operation*(mlir::Value)> make) override {
    if (!trained_.contains(weight)) {
      return;
    }
    const GradientSlot slot = slot_of(weight);
    if (!slot.global) {
      fail("its weight is computed, and only a parameter can get a weight gradient");
      return;
    }
    auto op = mlir::cast<ls::WeightGradientOpInterface>(make(ls::load(builder_, slot.global)));
    op.setFaultsAttr(mlir::FlatSymbolRefAttr::get(globals_.faults));
    op.setFaultIndex(slot.fault_index);
    ls::store(builder_, op->getResults().back(), slot.global);
  }

  void fail(const llvm::Twine& message) override {
    current_->emitOpError() << "cannot be differentiated: " << message;
    failed_ = true;
  }

 private:
  GradientSlot slot_of(mlir::Value value) const {
    return globals_.by_parameter.lookup(ls::accessed_global(value.getDefiningOp(), symbols_));
  }

  // Returns the ops whose results depend on a parameter.
  llvm::SmallVector<mlir::Operation*> find_trained_values() {
    llvm::SmallVector<mlir::Operation*> ops;
    const auto depends = [&](mlir::Value value) { return is_trained(value); };
    for (mlir::Operation& op : llvm::make_range(loss_->getBlock()->begin(), loss_->getIterator())) {
      if (op.getNumResults() > 0 &&
          (slot_of(op.getResult(0)).global || llvm::any_of(op.getOperands(), depends))) {
        trained_.insert(op.result_begin(), op.result_end());
        ops.push_back(&op);
      }
    }
    return ops;
  }

  void visit(mlir::Operation* op) {
    const auto has_gradient = [&](mlir::Value value) { return gradients_.contains(value); };
    if (llvm::any_of(op->getResults().drop_front(), has_gradient)) {
      fail("the loss uses a result other than its first");
      return;
    }
    const mlir::Value gradient = gradients_.lookup(op->getResult(0));
    if (!gradient) {
      return;
    }
    if (auto differentiable = mlir::dyn_cast<ls::DifferentiableOpInterface>(op)) {
      differentiable.differentiate(gradient, *this);
    } else {
      fail("it has no gradient rule");
    }
  }

  const llvm::ArrayRef<ls::MinimizeOp> losses_;
  ls::MinimizeOp loss_;  // The last.
  const mlir::SymbolTable& symbols_;
  const Gradients& globals_;
  mlir::ImplicitLocOpBuilder builder_;
  llvm::DenseSet<mlir::Value> trained_;
  llvm::DenseMap<mlir::Value, mlir::Value> gradients_;
  mlir::Operation* current_ = loss_;
  bool failed_ = false;
};

struct Autodiff : impl::AutodiffPassBase<Autodiff> {
  void runOnOperation() override {
    llvm::SmallVector<ls::MinimizeOp> losses;
    getOperation().walk([&](ls::MinimizeOp loss) { losses.push_back(loss); });
    if (losses.empty()) {
      mlir::emitError(getOperation().getLoc(), "a step needs an ls.minimize");
      signalPassFailure();
      return;
    }
    mlir::SymbolTable symbols(getOperation());
    const Gradients gradients = add_gradient_globals(getOperation(), symbols);
    if (failed(Differentiator(losses, symbols, gradients).run())) {
      signalPassFailure();
    }
  }
};

}  // namespace
}  // namespace lockstep

#include "common/step_names.h"
#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_ADDOPTIMIZERPASS
#include "passes/passes.h.inc"

namespace {

using mlir::Value;

class UpdateBuilder {
 public:
  UpdateBuilder(mlir::SymbolTable& symbols, mlir::func::FuncOp update,
                const AddOptimizerPassOptions& options)
      : symbols_(symbols),
        options_(options),
        builder_(mlir::NameLoc::get(mlir::StringAttr::get(update.getContext(), "optimizer")),
                 update.front().getTerminator()) {}

  void build(llvm::ArrayRef<ls::GlobalOp> gradients, ls::GlobalOp faults) {
    llvm::SmallVector<Value> values;
    for (const ls::GlobalOp gradient : gradients) {
      values.push_back(ls::load(builder_, gradient));
    }
    const llvm::SmallVector<Value> shared = {
        clip(values, faults), input(step_names::kLearningRate, builder_.getF32Type()),
        input(step_names::kUpdateNumber, builder_.getI32Type())};
    for (const auto [gradient, value] : llvm::zip(gradients, values)) {
      apply(gradient, value, shared);
    }
  }

 private:
  ls::GlobalOp named_global(const llvm::Twine& prefix, llvm::StringRef name, ls::Role role,
                            mlir::Type type) {
    ls::GlobalOp global = ls::add_global(symbols_, builder_.getLoc(), prefix + name, role,
                                         mlir::cast<mlir::RankedTensorType>(type));
    global.setSource(name);
    return global;
  }

  Value input(llvm::StringRef name, mlir::Type element) {
    return ls::load(builder_, named_global("", name, ls::Role::Input,
                                           mlir::RankedTensorType::get({}, element)));
  }

  void output(llvm::StringRef name, Value value) {
    ls::store(builder_, value, named_global("output.", name, ls::Role::Output, value.getType()));
  }

  // Returns the factor for all gradients.
  Value clip(llvm::ArrayRef<Value> gradients, ls::GlobalOp faults) {
    const ls::GlobalOp sum =
        ls::add_global(symbols_, builder_.getLoc(), "gradient_squares", ls::Role::Sum,
                       ls::wide_sum_type(builder_.getContext()));
    Value squares = ls::load(builder_, sum);
    for (const Value gradient : gradients) {
      squares =
          ls::create<ls::AccumulateSquaresOp>(builder_, squares.getType(), {gradient, squares});
    }
    const Value fault_words = ls::load(builder_, faults);
    const mlir::Type scalar = mlir::RankedTensorType::get({}, builder_.getF32Type());
    auto clipped =
        ls::create<ls::ClipScaleOp>(builder_, {scalar, scalar}, {squares, fault_words},
                                    {{"max_norm", builder_.getF64FloatAttr(options_.max_norm)}});
    output(step_names::kGradientNorm, clipped.getNorm());
    output(step_names::kFaults, fault_words);
    ls::clear(builder_, sum);
    ls::clear(builder_, faults);
    return clipped.getScale();
  }

  ls::GlobalOp moment(ls::GlobalOp parameter, ls::Role role) {
    ls::GlobalOp global = ls::add_global(symbols_, parameter.getLoc(),
                                         stringifyRole(role) + "." + parameter.getName(), role,
                                         parameter.getTensorType());
    global.setFollows(parameter.getSymName());
    global.setSourceAttr(parameter.getSourceAttr());
    return global;
  }

  void apply(ls::GlobalOp gradient, Value value, llvm::ArrayRef<Value> shared) {
    auto parameter = symbols_.lookup<ls::GlobalOp>(*gradient.getFollows());
    builder_.setLoc(parameter.getLoc());
    const std::array state = {parameter, moment(parameter, ls::Role::FirstMoment),
                              moment(parameter, ls::Role::SecondMoment)};
    llvm::SmallVector<Value> operands = {value};
    llvm::append_range(operands, shared);
    for (const ls::GlobalOp global : state) {
      operands.push_back(ls::load(builder_, global));
    }
    const double decay = parameter.getDecays() ? options_.weight_decay : 0;
    const mlir::Type type = parameter.getType();
    auto update = ls::create<ls::AdamwOp>(builder_, {type, type, type}, operands,
                                          {{"beta1", builder_.getF64FloatAttr(options_.beta1)},
                                           {"beta2", builder_.getF64FloatAttr(options_.beta2)},
                                           {"epsilon", builder_.getF64FloatAttr(options_.epsilon)},
                                           {"weight_decay", builder_.getF64FloatAttr(decay)}});
    for (const auto [global, result] : llvm::zip(state, update.getResults())) {
      ls::store(builder_, result, global);
    }
    ls::clear(builder_, gradient);
  }

  mlir::SymbolTable& symbols_;
  const AddOptimizerPassOptions options_;
  mlir::ImplicitLocOpBuilder builder_;
};

struct AddOptimizer : impl::AddOptimizerPassBase<AddOptimizer> {
  using AddOptimizerPassBase::AddOptimizerPassBase;

  void runOnOperation() override {
    mlir::SymbolTable symbols(getOperation());
    auto update = symbols.lookup<mlir::func::FuncOp>(step_names::kUpdate);
    auto faults = symbols.lookup<ls::GlobalOp>(step_names::kFaults);
    if (!update || !faults) {
      mlir::emitError(getOperation().getLoc())
          << (update ? "there are no gradients yet; run ls-autodiff first"
                     : "the step has no function @update for the optimizer");
      signalPassFailure();
      return;
    }
    const auto gradients = llvm::filter_to_vector(
        getOperation().getOps<ls::GlobalOp>(),
        [](ls::GlobalOp global) { return global.getRole() == ls::Role::Gradient; });
    UpdateBuilder(symbols, update, {beta1, beta2, epsilon, weight_decay, max_norm})
        .build(gradients, faults);
  }
};

}  // namespace
}  // namespace lockstep

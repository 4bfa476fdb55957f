// Each op chooses a factor to split, or none, and each tensor a form to rest in. A cost is what it
// takes to get from the form that one makes to the form that the next needs, in both passes.
#include <map>

#include "passes/dimension_classes.h"
#include "passes/layout/discrete_minimum.h"

namespace lockstep {

#define GEN_PASS_DEF_CHOOSESHARDINGSPASS
#include "passes/passes.h.inc"

namespace {

// A form is the dimension that is split, or one of these.
constexpr int kWhole = -1;
constexpr int kShared = -2;   // Whole, and its users' gradients are partial sums that add up first.
constexpr int kPartial = -3;  // Only a result can be.

constexpr int kNoFactor = -1;
// Of a byte through a device's memory, where one over a link costs 1.
constexpr double kMemoryCost = 0.15;
constexpr char kCause[] = "parallelize auto";

double bytes_of(mlir::Value tensor) {
  return static_cast<double>(dist::byte_size(tensor.getType()));
}

bool is_float(mlir::Value tensor) {
  return mlir::cast<mlir::ShapedType>(tensor.getType()).getElementType().isFloat();
}

// In the tensor's bytes. A gather or a scatter is 1, and an all-reduce is both.
double cost_of_moving(int from, int to, bool has_gradient) {
  const double back = has_gradient ? 1 : 0;
  // A cut through the features has to be packed.
  const double packing = from > 1 || to > 1 ? 2 * kMemoryCost : 0;
  if (from == to || (from == kShared && to == kWhole)) {
    return 0;
  }
  if (from == kPartial) {
    return to >= 0 ? (1 + packing) * (1 + back) : 2 + (to == kShared ? 2 * back : 0);
  }
  if (from < 0) {
    return to == kShared ? 2 * back : back + packing;
  }
  if (to >= 0) {
    return (0.5 + 2 * packing) * (1 + back);
  }
  return (1 + packing) * (1 + (to == kShared ? back : 0));
}

// Special factors are not the tensor axis's to split.
int dimension_with(const dist::FactorRule& rule, size_t index, int factor) {
  const dist::TensorFactors& tensor = rule.tensors()[index];
  const auto* found = llvm::find_if(tensor, [&](const dist::DimensionFactors& factors) {
    const auto* first = llvm::find_if(
        factors, [&](int own) { return rule.factors()[own].special == dist::Special::kNo; });
    return first != factors.end() && *first == factor;
  });
  return found == tensor.end() ? kWhole : static_cast<int>(found - tensor.begin());
}

struct OpChoice {
  mlir::Operation* op;
  dist::FactorRule rule;
  llvm::SmallVector<int> factors;
  int choice = 0;

  // What the op needs of an operand, or makes of a result.
  int form_of(size_t index, int option) const {
    if (factors[option] == kNoFactor) {
      return kWhole;
    }
    const int dimension = dimension_with(rule, index, factors[option]);
    if (dimension != kWhole) {
      return dimension;
    }
    return index < op->getNumOperands() ? kShared : kPartial;
  }
};

struct TensorChoice {
  llvm::SmallVector<int> forms;
  int choice = 0;
};

class Chooser {
 public:
  Chooser(mlir::ModuleOp module, dist::Axis axis, bool splits_tokens)
      : module_(module),
        axis_(axis),
        splits_tokens_(splits_tokens),
        symbols_(module),
        nodes_(module, symbols_),
        classes_(module, symbols_) {}

  mlir::LogicalResult run() {
    llvm::SmallVector<mlir::Operation*> ops = llvm::to_vector(step_ops(module_));
    for (mlir::Operation* op : ops) {
      // More than all else together.
      for (const mlir::Value result : op->getResults()) {
        forbidding_ += 20 * bytes_of(result);
      }
    }
    llvm::for_each(ops, [&](mlir::Operation* op) { add_op(op); });
    const std::optional<std::vector<int>> values = problem_.solve();
    if (!values) {
      return mlir::emitError(
          module_.getLoc(),
          "too many tensors are alive at once to choose their shardings; give the model a plan");
    }
    annotate(*values);
    return mlir::success();
  }

 private:
  ls::GlobalOp weight_behind(mlir::Value value) const {
    ls::GlobalOp global = ls::accessed_global(value.getDefiningOp(), symbols_);
    return global && ls::is_weight(global.getRole()) ? global : nullptr;
  }

  // Rows belong to the data axis. Features that some op needs whole have no grains, so their sums
  // could not be split, and a split of them would be gathered again by every user.
  bool may_split(mlir::Value tensor, int dimension) const {
    if (!dist::is_state(tensor) && dimension < 2) {
      return dimension == 1 && splits_tokens_ && dist::shape_of(tensor).size() > 2;
    }
    return !classes_.is_whole(tensor, dimension);
  }

  bool may_split_factor(const OpChoice& ruled, int factor) const {
    bool is_found = false;
    for (size_t index = 0; index < ruled.rule.tensors().size(); ++index) {
      const mlir::Value tensor = dist::tensor_at(ruled.op, index);
      if (const int dimension = dimension_with(ruled.rule, index, factor);
          is_float(tensor) && dimension != kWhole) {
        if (!may_split(tensor, dimension)) {
          return false;
        }
        is_found = true;
      }
    }
    return is_found;
  }

  const TensorChoice& choice_for(mlir::Value tensor) {
    const auto [found, is_new] = tensors_.try_emplace(nodes_.of(tensor));
    TensorChoice& own = found->second;
    if (is_new) {
      const auto rank = static_cast<int>(dist::shape_of(tensor).size());
      const bool is_weight = static_cast<bool>(weight_behind(tensor));
      own.forms = is_weight ? llvm::SmallVector{kWhole} : llvm::SmallVector{kWhole, kShared};
      for (int dimension = 0; dimension < rank && (is_weight || !dist::is_state(tensor));
           ++dimension) {
        own.forms.append(may_split(tensor, dimension) ? 1 : 0, dimension);
      }
      std::vector<double> costs(own.forms.size());
      costs.front() = is_weight && rank > 1 ? forbidding_ : 0;
      own.choice = problem_.add_choice(costs);
    }
    return own;
  }

  void add_op(mlir::Operation* op) {
    ls::GlobalOp global = ls::accessed_global(op, symbols_);
    if ((global && global.getRole() == ls::Role::Parameter) ||
        llvm::any_of(op->getOperands(),
                     [&](mlir::Value operand) { return has_gradient_.contains(operand); })) {
      has_gradient_.insert_range(op->getResults());
    }
    auto with_rule = mlir::dyn_cast<dist::FactorRuleOpInterface>(op);
    if (!with_rule) {
      return;
    }
    OpChoice ruled = {op, with_rule.getFactorRule(), {kNoFactor}};
    double touched = 0;
    for (size_t index = 0; index < ruled.rule.tensors().size(); ++index) {
      touched += kMemoryCost * bytes_of(dist::tensor_at(op, index));
    }
    std::vector<double> costs = {touched};
    for (int factor = 0; factor < std::ssize(ruled.rule.factors()); ++factor) {
      if (may_split_factor(ruled, factor)) {
        ruled.factors.push_back(factor);
        costs.push_back(touched / static_cast<double>(axis_.size));
      }
    }
    ruled.choice = problem_.add_choice(costs);
    for (size_t index = 0; index < ruled.rule.tensors().size(); ++index) {
      add_edge(ruled, index);
    }
    ops_.push_back(std::move(ruled));
  }

  // Every rank has all of the integer inputs.
  void add_edge(const OpChoice& ruled, size_t index) {
    const mlir::Value tensor = dist::tensor_at(ruled.op, index);
    if (!is_float(tensor)) {
      return;
    }
    const TensorChoice& resting = choice_for(tensor);
    problem_.add_cost(ruled.choice, resting.choice, [&](int option, int form) {
      const int own = ruled.form_of(index, option);
      if (weight_behind(tensor)) {
        return std::max(own, kWhole) == resting.forms[form] ? 0 : 2 * forbidding_;
      }
      const bool is_operand = index < ruled.op->getNumOperands();
      return bytes_of(tensor) * cost_of_moving(is_operand ? resting.forms[form] : own,
                                               is_operand ? own : resting.forms[form],
                                               has_gradient_.contains(tensor));
    });
  }

  dist::Sharding sharding_for(mlir::Value tensor, int form) const {
    dist::Sharding sharding = dist::Sharding::replicated(dist::shape_of(tensor).size());
    sharding.dimensions.front().is_open = !dist::is_state(tensor);
    if (ls::has_blocks(tensor.getType())) {
      sharding.dimensions[1].axes =
          dist::only(dist::axes_named(module_, dist::kMeshName), step_names::kContextAxis);
    }
    if (form >= 0) {
      sharding.dimensions[form] = {dist::concatenate(sharding.dimensions[form].axes, {axis_}),
                                   false, mlir::StringAttr::get(tensor.getContext(), kCause)};
    }
    return sharding;
  }

  // Propagation would leave a partial sum whole.
  void annotate(const std::vector<int>& values) {
    const auto form_of = [&](mlir::Value tensor) {
      const TensorChoice& resting = tensors_.at(nodes_.of(tensor));
      return std::max(resting.forms[values[resting.choice]], kWhole);
    };
    llvm::SmallVector<std::pair<mlir::Value, int>> constraints;
    for (const OpChoice& ruled : ops_) {
      bool has_split_weight = false;
      for (const mlir::Value operand : ruled.op->getOperands()) {
        if (ls::GlobalOp weight = weight_behind(operand)) {
          weight.setSharding(sharding_for(operand, form_of(operand)));
          has_split_weight |= form_of(operand) != kWhole;
        }
      }
      for (const mlir::OpResult result : ruled.op->getResults()) {
        const int made = ruled.form_of(ruled.op->getNumOperands() + result.getResultNumber(),
                                       values[ruled.choice]);
        if (has_split_weight && made == kPartial && form_of(result) != kWhole) {
          constraints.emplace_back(result, form_of(result));
        }
      }
    }
    for (auto [result, form] : constraints) {
      mlir::ImplicitLocOpBuilder builder(result.getLoc(), module_.getContext());
      builder.setInsertionPointAfterValue(result);
      auto constraint = dist::ConstrainOp::create(
          builder, result.getType(), result,
          dist::ShardingAttr::get(module_.getContext(), sharding_for(result, form)));
      result.replaceAllUsesExcept(constraint, constraint);
    }
  }

  mlir::ModuleOp module_;
  const dist::Axis axis_;
  const bool splits_tokens_;
  const mlir::SymbolTable symbols_;
  const TensorNodes nodes_;
  const DimensionClasses classes_;
  double forbidding_ = 0;
  DiscreteMinimum problem_;
  std::vector<OpChoice> ops_;
  std::map<int, TensorChoice> tensors_;
  llvm::DenseSet<mlir::Value> has_gradient_;
};

struct ChooseShardings : impl::ChooseShardingsPassBase<ChooseShardings> {
  using ChooseShardingsPassBase::ChooseShardingsPassBase;

  void runOnOperation() override {
    for (const dist::Axis& axis : dist::axes_named(getOperation(), dist::kMeshName)) {
      if (axis.name == step_names::kTensorAxis &&
          failed(Chooser(getOperation(), axis, splits_tokens).run())) {
        signalPassFailure();
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

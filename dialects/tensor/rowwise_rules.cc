// The sharding rule and the gradient of a rowwise op, which both follow from its expression.
#include <map>

#include "llvm/ADT/StringExtras.h"

#include "dialects/tensor/rowwise.h"
#include "runtime/rowwise/derivative.h"

namespace lockstep::ls {
namespace {

using dist::FactorRule;
using dist::Sum;
using rowwise::Op;

// Rows, tokens and groups may be split. `g` counts the groups.
//
// Where a token is one group, its features cannot be split as they stand. They get a factor of size
// 1 for each width, and not a capital. So the ops around this one may still split them, and
// `ls-cut-grains` may cut this one.
class Notation {
 public:
  explicit Notation(const RowwiseTensors& tensors) : groups_(tensors.groups()) {}

  std::string of(const RowwiseTensors::Entry& entry) {
    const size_t rank = dist::shape_of(entry.value).size();
    if (!rowwise::is_weight(entry.kind)) {
      return rank == 2 ? "rt" : "rt" + of_features(entry);
    }
    if (rank == 2) {
      return groups_ > 1 ? of_features(entry) + "_" : "__";
    }
    return rank == 1 ? of_features(entry) : "";
  }

  const std::map<int64_t, char>& letters_by_width() const { return letters_; }

 private:
  std::string of_features(const RowwiseTensors::Entry& entry) {
    if (!rowwise::is_grouped(entry.kind) || groups_ * entry.width == 1) {
      return "_";
    }
    if (groups_ > 1) {
      return "(g)";
    }
    constexpr llvm::StringLiteral kLetters = "abcdefhijklmnopqs";
    static_assert(kLetters.size() > rowwise::kMostTensors);
    return {'(', letters_.try_emplace(entry.width, kLetters[letters_.size()]).first->second, ')'};
  }

  const int64_t groups_;
  std::map<int64_t, char> letters_;
};

// The op's own verifier says what is wrong with it.
FactorRule rule_of_misfit(mlir::Operation* op) {
  const auto list = [](mlir::ValueRange values) {
    const auto whole = [](mlir::Value value) {
      return std::string(dist::shape_of(value).size(), '_');
    };
    return llvm::join(llvm::map_range(values, whole), ",");
  };
  return {op, list(op->getOperands()) + "->" + list(op->getResults())};
}

FactorRule rule_of(mlir::Operation* op, const RowwiseTensors& tensors) {
  if (!tensors.fault().empty()) {
    return rule_of_misfit(op);
  }
  Notation notation(tensors);
  llvm::SmallVector<std::string> texts;
  for (const RowwiseTensors::Entry& entry : tensors.entries()) {
    texts.push_back(notation.of(entry));
  }
  const llvm::ArrayRef<std::string> all = texts;
  FactorRule rule(op, llvm::join(all.take_front(op->getNumOperands()), ",") + "->" +
                          llvm::join(all.drop_front(op->getNumOperands()), ","));
  const rowwise::Expression& expression = tensors.expression();
  const bool reduces = expression.has(Op::kSum) || expression.has(Op::kMax);
  for (const auto [width, letter] : notation.letters_by_width()) {
    rule.size(letter, 1).sum({&letter, 1}, reduces ? Sum::kTree : Sum::kNone);
  }
  if (tensors.groups() > 1) {
    rule.size('g', tensors.groups());
    if (expression.has(Op::kDropout)) {
      rule.indexed('g');
    }
  }
  return expression.keeps_zeros() ? rule : rule.without_padding();
}

// Its last input is the result's gradient. Empty if the operand's gradient is zero.
std::optional<rowwise::Built> gradient_of(const rowwise::Expression& expression, size_t operand) {
  rowwise::Builder builder;
  std::vector<rowwise::Value> inputs;
  for (const rowwise::Node& input : expression.inputs()) {
    inputs.push_back(builder.input(input.op, input.width));
  }
  const rowwise::Value result = builder.splice(expression, inputs).front();
  const std::optional<rowwise::Value> gradient =
      derivative(result, builder.input(Op::kToken, result.width()), inputs[operand]);
  return gradient ? std::optional(builder.finish(*gradient)) : std::nullopt;
}

// Group by group or element by element, whichever takes fewer nodes.
rowwise::Built sum_over_groups(int64_t groups, int64_t width) {
  rowwise::Builder builder;
  const rowwise::Value all = builder.input(Op::kToken, groups * width);
  const auto term = [&](int64_t index) {
    return groups <= width ? take(all, index * width, 1, width)
                           : place(sum(take(all, index, width, groups)), index, 1, width);
  };
  rowwise::Value total = term(0);
  for (int64_t index = 1; index < std::min(groups, width); ++index) {
    total = total + term(index);
  }
  return builder.finish(total);
}

class RowwiseGradient {
 public:
  RowwiseGradient(RowwiseOp op, mlir::Value gradient, Backward& backward)
      : op_(op), tensors_(op), operands_(op->getOperands()), backward_(backward) {
    operands_.push_back(gradient);
  }

  // The weights' come first, so that those of the activations lie next to the ops that use them,
  // and can be fused with those.
  void run() {
    for (const bool of_weights : {true, false}) {
      for (size_t index = 0; index < op_->getNumOperands(); ++index) {
        const RowwiseTensors::Entry& entry = tensors_.entries()[index];
        if (rowwise::is_weight(entry.kind) != of_weights || !backward_.is_trained(entry.value)) {
          continue;
        }
        const std::optional<rowwise::Built> built = gradient_of(tensors_.expression(), index);
        if (built && is_within_limits(*built)) {
          of_weights ? add_to_weight(entry, *built) : add_to_activation(entry, *built);
        }
      }
    }
  }

 private:
  bool is_within_limits(const rowwise::Built& built) {
    if (!built.expression.is_within_limits()) {
      backward_.fail("its gradient is past the limits of an expression");
    }
    return built.expression.is_within_limits();
  }

  void add_to_weight(const RowwiseTensors::Entry& weight, const rowwise::Built& built) {
    backward_.accumulate(weight.value, [&](mlir::Value sum) -> mlir::Operation* {
      std::vector<mlir::Value> operands = built.needed_of(operands_);
      operands.push_back(sum);
      return create<RowwiseWeightGradOp>(
          backward_.builder(), sum.getType(), operands,
          {{kExpressionName, ExpressionAttr::get(op_.getContext(), built.expression)}});
    });
  }

  void add_to_activation(const RowwiseTensors::Entry& input, const rowwise::Built& built) {
    backward_.add(input.value, [&]() -> mlir::Value {
      mlir::ImplicitLocOpBuilder& builder = backward_.builder();
      const mlir::Type type = input.value.getType();
      if (built.expression.is_identity() && operands_.back().getType() == type) {
        return operands_.back();
      }
      if (rowwise::is_grouped(input.kind) || tensors_.groups() == 1) {
        return create_rowwise(builder, type, built, operands_)->getResult(0);
      }
      // Each group has a share in the gradient of what they all read.
      const mlir::Type of_shares =
          float_features(tensors_.tokens(), tensors_.groups() * input.width);
      const mlir::Value shares = create_rowwise(builder, of_shares, built, operands_)->getResult(0);
      const rowwise::Built total = sum_over_groups(tensors_.groups(), input.width);
      is_within_limits(total);
      return create_rowwise(builder, type, total, shares)->getResult(0);
    });
  }

  RowwiseOp op_;
  const RowwiseTensors tensors_;
  llvm::SmallVector<mlir::Value> operands_;  // And then the gradient.
  Backward& backward_;
};

}  // namespace

FactorRule RowwiseOp::getFactorRule() { return rule_of(*this, RowwiseTensors(*this)); }

FactorRule RowwiseWeightGradOp::getFactorRule() {
  const RowwiseTensors tensors(*this);
  FactorRule rule = rule_of(*this, tensors);
  if (!tensors.fault().empty()) {
    return rule;
  }
  return rule.sum(rowwise::is_grouped(tensors.entries().back().kind) ? "rt" : "rtg", Sum::kInteger);
}

void RowwiseOp::differentiate(mlir::Value gradient, Backward& backward) {
  RowwiseGradient(*this, gradient, backward).run();
}

}  // namespace lockstep::ls

#include "passes/arithmetic/cut_token_sums.h"

#include <numeric>

#include "dialects/tensor/rowwise.h"

namespace lockstep {
namespace {

using rowwise::Node;
using rowwise::Op;

// The expression of an op again, on one grain of its features.
class GrainExpression {
 public:
  GrainExpression(const rowwise::Expression& whole, int64_t grains) {
    for (const Node& node : whole.nodes) {
      if (rowwise::is_reduction(node.op)) {
        statistics_.push_back(builder_.input(Op::kSharedToken, grains));
      }
    }
    std::vector<rowwise::Value> values;
    for (Node node : whole.nodes) {
      for (int& operand : std::span(node.operands).first(node.used().size())) {
        operand = values[operand].index;
      }
      values.push_back(add(node, grains));
    }
    rest = builder_.finish(values[whole.results.front()]);
  }

  // Their inputs count through all statistics first, and then through the op's own.
  std::vector<rowwise::Built> of_statistics;
  rowwise::Built rest;

 private:
  rowwise::Value add(Node node, int64_t grains) {
    if (rowwise::is_input(node.op) && node.width == 1) {
      return builder_.input(rowwise::is_weight(node.op) ? Op::kSharedWeight : Op::kSharedToken);
    }
    node.width = std::max<int64_t>(node.width / grains, 1);
    if (rowwise::is_input(node.op)) {
      return builder_.input(node.op, node.width);
    }
    if (!rowwise::is_reduction(node.op)) {
      return builder_.add(node);
    }
    of_statistics.push_back(builder_.finish(builder_.add(node)));
    return rowwise::apply(node.op, {statistics_[of_statistics.size() - 1]});
  }

  rowwise::Builder builder_;
  std::vector<rowwise::Value> statistics_;
};

bool is_of_one_width(const rowwise::Expression& expression) {
  const int64_t width = expression.widest();
  return std::ranges::all_of(expression.nodes, [&](const Node& node) {
    return (node.width == 1 || node.width == width) && node.op != Op::kTake &&
           node.op != Op::kPlace && node.op != Op::kDropout;
  });
}

}  // namespace

int64_t grains_of_token_sums(mlir::Operation* op, const DimensionClasses& classes, int64_t grains) {
  if (!mlir::isa<ls::RowwiseOp, ls::RowwiseWeightGradOp>(op)) {
    return 1;
  }
  const ls::RowwiseTensors tensors(op);
  const rowwise::Expression& expression = tensors.expression();
  const auto needs_no_whole_features = [&](const ls::RowwiseTensors::Entry& entry) {
    return entry.width == 1 ||
           !classes.is_whole(entry.value, dist::shape_of(entry.value).size() - 1);
  };
  const bool can_be_cut = tensors.groups() == 1 && expression.results.size() == 1 &&
                          (expression.has(Op::kSum) || expression.has(Op::kMax)) &&
                          is_of_one_width(expression) &&
                          llvm::all_of(tensors.entries(), needs_no_whole_features);
  return can_be_cut ? std::gcd(grains, expression.widest()) : 1;
}

void cut_token_sums(mlir::Operation* op, int64_t grains) {
  const ls::RowwiseTensors tensors(op);
  const GrainExpression cut(tensors.expression(), grains);
  const bool adds_to_a_weight = mlir::isa<ls::RowwiseWeightGradOp>(op);
  const std::span<const Node> inputs = cut.rest.expression.inputs();
  const auto fits = [](const rowwise::Built& built) { return built.expression.is_within_limits(); };
  // A weight's gradient takes its groups from its last input, and each must have elements to add
  // to.
  if (!fits(cut.rest) || !llvm::all_of(cut.of_statistics, fits) ||
      (adds_to_a_weight &&
       (inputs.back().op != Op::kToken || tensors.entries().back().width == 1))) {
    return;
  }
  llvm::SmallVector<mlir::Value> operands(cut.of_statistics.size());
  llvm::append_range(operands, op->getOperands());
  mlir::ImplicitLocOpBuilder builder(op->getLoc(), op);
  for (const auto [index, built] : llvm::enumerate(cut.of_statistics)) {
    operands[index] =
        ls::create_rowwise(builder, ls::float_features(tensors.tokens(), grains), built, operands)
            ->getResult(0);
  }
  std::vector<mlir::Value> needed = cut.rest.needed_of(operands);
  needed.insert(needed.end(), adds_to_a_weight ? 1 : 0, operands.back());
  op->setOperands(needed);
  op->setAttr(ls::kExpressionName, ls::ExpressionAttr::get(op->getContext(), cut.rest.expression));
}

}  // namespace lockstep

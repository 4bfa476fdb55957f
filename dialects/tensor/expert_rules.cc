// The sharding rules, gradients and workspaces of the ops of a mixture of experts.
#include "common/expert_rooms.h"
#include "dialects/tensor/rowwise.h"
#include "runtime/rowwise/derivative.h"

namespace lockstep::ls {
namespace {

using dist::FactorRule;
using dist::Sum;
using mlir::Value;

// Tensor ranks split the experts as `e`, which makes the result a partial sum. Data ranks split
// them further as `p`.
template <typename Op>
FactorRule experts_rule(Op op, llvm::StringRef operands, llvm::StringRef results) {
  FactorRule rule(op, ("rTH,rTE,rTK,(ep)M" + operands + "->" + results).str());
  return rule.size('e', dist::shape_of(op.getStack()).front() / kExpertMatrices)
      .sum("e", Sum::kTree)
      .grains('e', op.getGrains())
      .indexed('e')
      .travels('p')
      .blocks("T")
      .without_padding();
}

const char* kept_notation(mlir::ValueRange kept) { return kept.empty() ? "" : ",SI,SI"; }

template <typename Op>
int64_t workspace_of(Op op, int64_t block) {
  const llvm::ArrayRef<int64_t> input = dist::shape_of(op.getInput());
  const llvm::ArrayRef<int64_t> stack = dist::shape_of(op.getStack());
  return ExpertRooms({.rows = input[0],
                      .row_length = input[1],
                      .block = block,
                      .choices = dist::shape_of(op.getChoices()).back(),
                      .features = input[2],
                      .inner_features = stack[1] / input[2],
                      .own_experts = stack[0] / kExpertMatrices,
                      .peers = dist::shard_count(dist::axes_named(op, dist::kPeerAxesName)),
                      .element_bytes = element_bytes(element_type_of(op.getInput())),
                      .is_backward = !std::is_same_v<Op, ExpertsOp>})
      .bytes;
}

rowwise::Expression backward_of(const rowwise::Expression& forward) {
  rowwise::Builder builder;
  std::vector<rowwise::Value> inputs;
  for (const rowwise::Node& input : forward.inputs()) {
    inputs.push_back(builder.input(input.op, input.width));
  }
  const rowwise::Value active = builder.splice(forward, inputs).front();
  const rowwise::Value gradient = builder.input(rowwise::Op::kToken, active.width());
  std::vector<rowwise::Value> results = {active};
  for (const rowwise::Value input : inputs) {
    const std::optional<rowwise::Value> found = derivative(active, gradient, input);
    results.push_back(found ? *found : expand(builder.number(0), input.width()));
  }
  // Adding zero turns -0 into +0, as adding the other tensor ranks' zeros would.
  results.back() = results.back() + 0.0;
  return builder.finish(results).expression;
}

}  // namespace

FactorRule TopKOp::getFactorRule() { return {*this, "rtE->rtE,rt_"}; }

FactorRule CountChoicesOp::getFactorRule() {
  return FactorRule(*this, "rt_,LE->LE").sum("rt", Sum::kInteger).without_padding();
}

FactorRule ExampleSumOp::getFactorRule() { return {*this, "rTE,rT->rTE"}; }

FactorRule ExpertsOp::getFactorRule() {
  return experts_rule(*this, "", std::string("rTH") + kept_notation(getKept()));
}

FactorRule ExpertsInputGradOp::getFactorRule() {
  return experts_rule(*this, std::string(",rTH") + kept_notation(getKept()), "rTH,rTE");
}

FactorRule ExpertsGradOp::getFactorRule() {
  return experts_rule(*this, std::string(",rTH") + kept_notation(getKept()) + ",(ep)M",
                      "rTH,rTE,(ep)M")
      .sum("rb", Sum::kInteger);
}

int64_t ExpertsOp::getWorkspaceBytes() { return workspace_of(*this, 0); }
int64_t ExpertsInputGradOp::getWorkspaceBytes() { return workspace_of(*this, 0); }
int64_t ExpertsGradOp::getWorkspaceBytes() {
  return workspace_of(*this, static_cast<int64_t>(getBlock().value_or(0)));
}

void TopKOp::differentiate(Value /*gradient*/, Backward& /*backward*/) {}

void ExampleSumOp::differentiate(Value gradient, Backward& backward) {
  backward.add(getInput(), [&]() -> Value {
    return ls::create<ExampleSumOp>(backward.builder(), getType(), {gradient, getEnds()});
  });
}

void ExpertsOp::differentiate(Value gradient, Backward& backward) {
  const rowwise::Expression expression = backward_of(getExpression().getValue());
  if (!expression.is_within_limits()) {
    backward.fail("its gradient is past the limits of an expression");
    return;
  }
  const mlir::NamedAttribute attribute = {kExpressionName,
                                          ExpressionAttr::get(getContext(), expression)};
  llvm::SmallVector<Value> operands = getOperands();
  operands.push_back(gradient);
  llvm::SmallVector<mlir::Type> types = {getInput().getType(), getWeights().getType()};
  mlir::Operation* op = nullptr;
  backward.accumulate(getStack(), [&](Value sum) {
    operands.push_back(sum);
    types.push_back(sum.getType());
    return op = ls::create<ExpertsGradOp>(backward.builder(), types, operands, attribute);
  });
  if (op == nullptr) {
    op = ls::create<ExpertsInputGradOp>(backward.builder(), types, operands, attribute);
  }
  backward.add(getInput(), [&] { return op->getResult(0); });
  backward.add(getWeights(), [&] { return op->getResult(1); });
}

}  // namespace lockstep::ls

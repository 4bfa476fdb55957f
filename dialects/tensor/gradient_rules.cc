// The backward pass of each differentiable op. rowwise_rules.cc derives that of `rowwise`, and
// expert_rules.cc has those of experts.
#include "dialects/tensor/dialect.h"

namespace lockstep::ls {
namespace {

using mlir::Value;

// Adds the result of one `Op` on `operands` to the gradient of `input`.
template <typename Op>
void add_through(Backward& backward, Value input, mlir::ValueRange operands,
                 llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
  backward.add(input, [&]() -> Value {
    return ls::create<Op>(backward.builder(), input.getType(), operands, attributes);
  });
}

template <typename Op>
void accumulate_through(Backward& backward, Value weight, Value first, Value second,
                        llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
  backward.accumulate(weight, [&](Value sum) -> mlir::Operation* {
    return ls::create<Op>(backward.builder(), sum.getType(), {first, second, sum}, attributes);
  });
}

}  // namespace

void LinearOp::differentiate(Value gradient, Backward& backward) {
  add_through<LinearInputGradOp>(backward, getInput(), {gradient, getWeight()});
  accumulate_through<LinearWeightGradOp>(backward, getWeight(), gradient, getInput());
}

void EmbeddingOp::differentiate(Value gradient, Backward& backward) {
  accumulate_through<EmbeddingGradOp>(backward, getTable(), getIds(), gradient,
                                      (*this)->getAttrDictionary().getValue());
}

void AttentionOp::differentiate(Value gradient, Backward& backward) {
  if (mlir::cast<mlir::RankedTensorType>(getQuery().getType()).getEncoding() !=
          mlir::cast<mlir::RankedTensorType>(getKey().getType()).getEncoding() ||
      dist::shape_of(getQuery())[1] != dist::shape_of(getKey())[1]) {
    backward.fail("its queries are not the same tokens as its keys");
    return;
  }
  const auto operands_with = [&](mlir::ValueRange middle) {
    llvm::SmallVector<Value> operands = getOperands();
    operands.insert(operands.begin() + getKeyLimitsMutable().getOperandNumber() + 1, middle.begin(),
                    middle.end());
    return operands;
  };
  const auto attributes = (*this)->getAttrDictionary().getValue();
  auto by_query = ls::create<AttentionQueryGradOp>(
      backward.builder(), getResultTypes(),
      operands_with({getResult(), getNormalizers(), gradient}), attributes);
  auto by_key = ls::create<AttentionKeyValueGradOp>(
      backward.builder(), {getKey().getType(), getValue().getType()},
      operands_with({getNormalizers(), by_query.getDeltas(), gradient}), attributes);
  backward.add(getQuery(), [&] { return by_query.getResult(); });
  backward.add(getKey(), [&] { return by_key.getKeyGradient(); });
  backward.add(getValue(), [&] { return by_key.getValueGradient(); });
}

void SelectTokensOp::differentiate(Value gradient, Backward& backward) {
  add_through<SelectTokensGradOp>(backward, getInput(), {gradient, getPositions()});
}

void SegmentSumOp::differentiate(Value gradient, Backward& backward) {
  add_through<SegmentSumGradOp>(backward, getInput(), {gradient, getRanges()});
}

void SegmentSumGradOp::differentiate(Value gradient, Backward& backward) {
  add_through<SegmentSumOp>(backward, getGradient(), {gradient, getRanges()});
}

void HeadOp::differentiate(Value gradient, Backward& backward) {
  const auto attributes = (*this)->getAttrDictionary().getValue();
  HeadGradOp both;
  backward.accumulate(getWeight(), [&](Value sum) -> mlir::Operation* {
    both = ls::create<HeadGradOp>(
        backward.builder(), {getHidden().getType(), sum.getType()},
        {getHidden(), getWeight(), getLabels(), getNormalizers(), gradient, sum}, attributes);
    return both;
  });
  if (!both) {
    add_through<HeadInputGradOp>(
        backward, getHidden(), {getHidden(), getWeight(), getLabels(), getNormalizers(), gradient},
        attributes);
    return;
  }
  backward.add(getHidden(), [&] { return both.getHiddenGradient(); });
}

}  // namespace lockstep::ls

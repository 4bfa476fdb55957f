// The backward pass of each differentiable op.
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

Value negated(mlir::ImplicitLocOpBuilder& builder, Value value) {
  const Value minus_one = ConstantOp::create(builder, value.getType(), builder.getF32FloatAttr(-1));
  return ls::create<MultiplyOp>(builder, value.getType(), {value, minus_one});
}

template <typename Op>
Value apply(mlir::ImplicitLocOpBuilder& builder, mlir::ValueRange operands) {
  return ls::create<Op>(builder, operands.front().getType(), operands);
}

template <typename Op>
void accumulate_through(Backward& backward, Value weight, Value first, Value second,
                        llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
  backward.accumulate(weight, [&](Value sum) -> mlir::Operation* {
    return ls::create<Op>(backward.builder(), sum.getType(), {first, second, sum}, attributes);
  });
}

}  // namespace

void AddOp::differentiate(Value gradient, Backward& backward) {
  backward.add(getLeft(), [&] { return gradient; });
  backward.add(getRight(), [&] { return gradient; });
}

void SubtractOp::differentiate(Value gradient, Backward& backward) {
  backward.add(getLeft(), [&] { return gradient; });
  backward.add(getRight(), [&] { return negated(backward.builder(), gradient); });
}

void DivideOp::differentiate(Value gradient, Backward& backward) {
  add_through<DivideOp>(backward, getLeft(), {gradient, getRight()});
  backward.add(getRight(), [&] {
    mlir::ImplicitLocOpBuilder& builder = backward.builder();
    const Value scaled = apply<MultiplyOp>(builder, {gradient, getResult()});
    return negated(builder, apply<DivideOp>(builder, {scaled, getRight()}));
  });
}

void ExpOp::differentiate(Value gradient, Backward& backward) {
  add_through<MultiplyOp>(backward, getInput(), {gradient, getResult()});
}

// The slope is -exp(x) / (1 - exp(x)).
void LogComplementOp::differentiate(Value gradient, Backward& backward) {
  backward.add(getInput(), [&] {
    mlir::ImplicitLocOpBuilder& builder = backward.builder();
    const Value odds = apply<ExpOp>(builder, apply<SubtractOp>(builder, {getInput(), getResult()}));
    return negated(builder, apply<MultiplyOp>(builder, {gradient, odds}));
  });
}

void MultiplyOp::differentiate(Value gradient, Backward& backward) {
  add_through<MultiplyOp>(backward, getLeft(), {gradient, getRight()});
  add_through<MultiplyOp>(backward, getRight(), {gradient, getLeft()});
}

void GreaterOp::differentiate(Value /*gradient*/, Backward& /*backward*/) {}

void LogSigmoidOp::differentiate(Value gradient, Backward& backward) {
  add_through<LogSigmoidGradOp>(backward, getInput(), {getInput(), gradient});
}

void SiluOp::differentiate(Value gradient, Backward& backward) {
  add_through<SiluGradOp>(backward, getInput(), {getInput(), gradient});
}

void GeluOp::differentiate(Value gradient, Backward& backward) {
  add_through<GeluGradOp>(backward, getInput(), {getInput(), gradient});
}

void SwigluOp::differentiate(Value gradient, Backward& backward) {
  auto both = ls::create<SwigluGradOp>(backward.builder(), {getType(), getType()},
                                       {getGate(), getUp(), gradient});
  // In the order of the two ops that it replaces, in case the gate is also `up`.
  backward.add(getUp(), [&] { return both.getUpGradient(); });
  backward.add(getGate(), [&] { return both.getGateGradient(); });
}

void LinearOp::differentiate(Value gradient, Backward& backward) {
  add_through<LinearInputGradOp>(backward, getInput(), {gradient, getWeight()});
  accumulate_through<LinearWeightGradOp>(backward, getWeight(), gradient, getInput());
}

void AddBiasOp::differentiate(Value gradient, Backward& backward) {
  backward.add(getInput(), [&] { return gradient; });
  backward.accumulate(getBias(), [&](Value sum) -> mlir::Operation* {
    return ls::create<BiasGradOp>(backward.builder(), sum.getType(), {gradient, sum});
  });
}

void EmbeddingOp::differentiate(Value gradient, Backward& backward) {
  accumulate_through<EmbeddingGradOp>(backward, getTable(), getIds(), gradient,
                                      (*this)->getAttrDictionary().getValue());
}

void DropoutOp::differentiate(Value gradient, Backward& backward) {
  add_through<DropoutOp>(backward, getInput(), {gradient, getNoise()},
                         (*this)->getAttrDictionary().getValue());
}

void CenterOp::differentiate(Value gradient, Backward& backward) {
  add_through<CenterOp>(backward, getInput(), gradient);
}

void RmsNormOp::differentiate(Value gradient, Backward& backward) {
  const mlir::NamedAttribute epsilon(getEpsilonAttrName(), getEpsilonAttr());
  add_through<RmsNormInputGradOp>(backward, getInput(), {getInput(), getWeight(), gradient},
                                  epsilon);
  accumulate_through<RmsNormWeightGradOp>(backward, getWeight(), getInput(), gradient, epsilon);
}

void RotaryOp::differentiate(Value gradient, Backward& backward) {
  mlir::NamedAttrList attributes((*this)->getAttrDictionary());
  attributes.set(getInverseAttrName(), backward.builder().getBoolAttr(!getInverse()));
  add_through<RotaryOp>(backward, getInput(), {gradient, getAngles()}, attributes);
  backward.add(getAngles(), [&] {
    backward.fail("rotary angles cannot be trained");
    return getAngles();
  });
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

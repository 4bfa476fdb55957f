// Each function works out its result's type. The ops' verifiers report operands that do not fit.
#include "frontend/tensor.h"

#include "common/check.h"
#include "frontend/graph_ir.h"

namespace lockstep {
namespace {

llvm::ArrayRef<int64_t> shape_of(Tensor tensor) { return dist::shape_of(value_of(tensor)); }
mlir::Type type_of(Tensor tensor) { return value_of(tensor).getType(); }
mlir::ImplicitLocOpBuilder& builder_of(Tensor tensor) { return tensor.graph().ir().micro_batch; }

int64_t size_of(Tensor tensor, size_t dimension) {
  LOCKSTEP_CHECK(dimension < shape_of(tensor).size());
  return shape_of(tensor)[dimension];
}

// Floats for the rows and live tokens of `tokens`, with or without features.
mlir::Type per_token(Tensor tokens, llvm::ArrayRef<int64_t> features = {}) {
  llvm::SmallVector<int64_t> shape = {size_of(tokens, 0), size_of(tokens, 1)};
  llvm::append_range(shape, features);
  return ls::with_shape(type_of(tokens), shape).clone(builder_of(tokens).getF32Type());
}

template <typename Op>
Tensor emit(mlir::TypeRange results, llvm::ArrayRef<Tensor> operands,
            llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
  const Op op = ls::create<Op>(builder_of(operands.front()), results,
                               llvm::map_to_vector(operands, value_of), attributes);
  return tensor_of(operands.front().graph(), static_cast<mlir::Operation*>(op)->getResult(0));
}

template <typename Op>
Tensor binary(Tensor left, Tensor right) {
  if (shape_of(right).empty() && !shape_of(left).empty()) {
    right = broadcast_like(right, left);
  } else if (shape_of(left).empty() && !shape_of(right).empty()) {
    left = broadcast_like(left, right);
  }
  return emit<Op>(type_of(left), {left, right});
}

// Gives an op its last operand and two attributes, if it is to drop anything.
bool add_dropout(const Dropout& dropout, llvm::SmallVectorImpl<Tensor>& operands,
                 mlir::NamedAttrList& attributes) {
  LOCKSTEP_CHECK(dropout.probability >= 0 && dropout.probability < 1);
  if (!dropout.noise || dropout.probability == 0) {
    return false;
  }
  mlir::Builder& builder = builder_of(*dropout.noise);
  operands.push_back(*dropout.noise);
  attributes.set("probability", builder.getF64FloatAttr(dropout.probability));
  attributes.set("site", builder.getI64IntegerAttr(dropout.noise->graph().next_dropout_site()));
  return true;
}

void set_if_given(mlir::NamedAttrList& attributes, mlir::Builder& builder, llvm::StringRef name,
                  std::optional<double> number) {
  if (number) {
    attributes.set(name, builder.getF64FloatAttr(*number));
  }
}

}  // namespace

Tensor operator+(Tensor left, Tensor right) { return binary<ls::AddOp>(left, right); }
Tensor operator-(Tensor left, Tensor right) { return binary<ls::SubtractOp>(left, right); }
Tensor operator*(Tensor left, Tensor right) { return binary<ls::MultiplyOp>(left, right); }
Tensor operator>(Tensor left, Tensor right) { return binary<ls::GreaterOp>(left, right); }

Tensor operator/(Tensor left, Tensor right) { return binary<ls::DivideOp>(left, right); }
Tensor operator+(Tensor left, double right) { return left + constant_like(right, left); }
Tensor operator*(Tensor left, double right) { return left * constant_like(right, left); }
Tensor operator-(Tensor input) { return input * -1; }

Tensor constant_like(double value, Tensor model) {
  mlir::ImplicitLocOpBuilder& builder = builder_of(model);
  const mlir::FloatAttr attribute = builder.getF32FloatAttr(static_cast<float>(value));
  return tensor_of(model.graph(), ls::ConstantOp::create(builder, type_of(model), attribute));
}

Tensor broadcast_like(Tensor scalar, Tensor model) {
  return emit<ls::BroadcastOp>(type_of(model), scalar);
}

Tensor silu(Tensor input) { return emit<ls::SiluOp>(type_of(input), input); }
Tensor gelu(Tensor input) { return emit<ls::GeluOp>(type_of(input), input); }
Tensor log_sigmoid(Tensor input) { return emit<ls::LogSigmoidOp>(type_of(input), input); }
Tensor exp(Tensor input) { return emit<ls::ExpOp>(type_of(input), input); }
Tensor log_complement(Tensor input) { return emit<ls::LogComplementOp>(type_of(input), input); }

Tensor add_bias(Tensor input, Tensor bias) {
  return emit<ls::AddBiasOp>(type_of(input), {input, bias});
}

Tensor linear(Tensor input, Tensor weight) {
  return emit<ls::LinearOp>(per_token(input, size_of(weight, 0)), {input, weight});
}

Tensor embedding(Tensor ids, Tensor table) { return embedding(ids, table, std::nullopt); }

Tensor embedding(Tensor ids, Tensor table, std::optional<int64_t> padding) {
  mlir::NamedAttrList attributes;
  if (padding) {
    LOCKSTEP_CHECK(*padding >= 0 && *padding < size_of(table, 0));
    attributes.set("padding", builder_of(ids).getI64IntegerAttr(*padding));
  }
  return emit<ls::EmbeddingOp>(per_token(ids, size_of(table, 1)), {ids, table}, attributes);
}

Tensor rms_norm(Tensor input, Tensor weight, double epsilon) {
  return emit<ls::RmsNormOp>(type_of(input), {input, weight},
                             {{"epsilon", builder_of(input).getF64FloatAttr(epsilon)}});
}

Tensor center(Tensor input) { return emit<ls::CenterOp>(type_of(input), input); }

Tensor dropout(Tensor input, const Dropout& dropout) {
  llvm::SmallVector<Tensor> operands = {input};
  mlir::NamedAttrList attributes;
  return add_dropout(dropout, operands, attributes)
             ? emit<ls::DropoutOp>(type_of(input), operands, attributes)
             : input;
}

Tensor rotary_angles(Tensor positions, const std::vector<float>& frequencies) {
  return emit<ls::RotaryAnglesOp>(
      per_token(positions, 2 * std::ssize(frequencies)), positions,
      {{"frequencies", builder_of(positions).getDenseF32ArrayAttr(frequencies)}});
}

Tensor rotary(Tensor input, Tensor angles) {
  return emit<ls::RotaryOp>(type_of(input), {input, angles},
                            {{"inverse", builder_of(input).getBoolAttr(false)}});
}

Tensor interleaved_rotary(Tensor input, Tensor angles, int64_t head_size) {
  return emit<ls::RotaryOp>(type_of(input), {input, angles},
                            {{"inverse", builder_of(input).getBoolAttr(false)},
                             {"interleaved_head", builder_of(input).getI64IntegerAttr(head_size)}});
}

Tensor attention(Tensor query, Tensor key, Tensor value, Tensor key_limits, int64_t head_size,
                 const Dropout& dropout) {
  return attention(query, key, value, key_limits, head_size, dropout, {});
}

Tensor attention(Tensor query, Tensor key, Tensor value, Tensor key_limits, int64_t head_size,
                 const Dropout& dropout, const ScoreOptions& options) {
  LOCKSTEP_CHECK(head_size > 0);
  llvm::SmallVector<Tensor> operands = {query, key, value, key_limits};
  mlir::NamedAttrList attributes;
  attributes.set("head_size", builder_of(query).getI64IntegerAttr(head_size));
  set_if_given(attributes, builder_of(query), "scale", options.scale);
  set_if_given(attributes, builder_of(query), "cap", options.cap);
  if (options.window) {
    attributes.set("window", builder_of(query).getI64IntegerAttr(*options.window));
  }
  add_dropout(dropout, operands, attributes);
  const auto attend = [&] {
    return emit<ls::AttentionOp>({type_of(query), per_token(query, size_of(query, 2) / head_size)},
                                 operands, attributes);
  };
  return query.graph().recomputes_attention ? query.graph().recomputed(attend) : attend();
}

Tensor select_tokens(Tensor input, Tensor places) {
  return emit<ls::SelectTokensOp>(per_token(places, size_of(input, 2)), {input, places});
}

Tensor label_log_probs(Tensor hidden, Tensor weight, Tensor labels) {
  return label_log_probs(hidden, weight, labels, {});
}

Tensor label_log_probs(Tensor hidden, Tensor weight, Tensor labels, const LogitOptions& options) {
  mlir::NamedAttrList attributes;
  attributes.set("vocabulary", builder_of(hidden).getI64IntegerAttr(size_of(weight, 0)));
  set_if_given(attributes, builder_of(hidden), "cap", options.cap);
  set_if_given(attributes, builder_of(hidden), "temperature", options.temperature);
  return emit<ls::HeadOp>({per_token(labels), per_token(labels), per_token(labels)},
                          {hidden, weight, labels}, attributes);
}

Tensor label_hits(Tensor log_probs) {
  mlir::Value value = value_of(log_probs);
  while (auto annotation = value.getDefiningOp<dist::ConstrainOp>()) {
    value = annotation.getInput();
  }
  auto head = value.getDefiningOp<ls::HeadOp>();
  LOCKSTEP_CHECK(head);
  return tensor_of(log_probs.graph(), head.getHits());
}

Tensor segment_spread(Tensor values, Tensor ranges, Tensor model) {
  return emit<ls::SegmentSumGradOp>(type_of(model), {values, ranges});
}

Tensor segment_sum(Tensor input, Tensor ranges) {
  return emit<ls::SegmentSumOp>(per_token(ranges), {input, ranges});
}

}  // namespace lockstep

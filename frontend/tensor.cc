// The functions of tensor.h that are ops of their own. Each works out its result's type, and the
// op's verifier reports operands that do not fit. functions.cc has the rowwise ones.
#include "frontend/tensor.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"

#include "frontend/rowwise_op.h"

namespace lockstep {
namespace {

mlir::Type type_of(const Tensor& tensor) { return value_of(tensor).getType(); }

mlir::ImplicitLocOpBuilder& builder_of(const Tensor& tensor) {
  return tensor.graph().ir().micro_batch;
}

// The verifier reports a dimension that is not there.
int64_t size_of(const Tensor& tensor, size_t dimension) {
  const llvm::ArrayRef<int64_t> shape = dist::shape_of(value_of(tensor));
  return dimension < shape.size() ? shape[dimension] : 1;
}

// Float32 for the rows and live tokens of `tokens`, with or without features.
mlir::RankedTensorType per_token(const Tensor& tokens, llvm::ArrayRef<int64_t> features = {}) {
  llvm::SmallVector<int64_t> shape = {size_of(tokens, 0), size_of(tokens, 1)};
  llvm::append_range(shape, features);
  return ls::with_shape(type_of(tokens), shape).clone(builder_of(tokens).getF32Type());
}

mlir::Type activation(const Tensor& tokens, int64_t features) {
  return per_token(tokens, features).clone(tokens.graph().ir().precision);
}

// Products take the job's precision, as under PyTorch's autocast.
Tensor in_precision(const Tensor& input) { return converted(input, input.graph().ir().precision); }

template <typename Op>
Tensor emit(const char* name, mlir::TypeRange results, llvm::ArrayRef<Tensor> operands,
            llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
  if (llvm::any_of(operands, formula_behind)) {
    return misuse(name, operands,
                  "cannot take a tensor that is computed from parameters alone.\n  Give it the "
                  "parameter itself, and do the arithmetic on its input or result.");
  }
  mlir::ImplicitLocOpBuilder& builder = builder_of(operands.front());
  mlir::Operation* op =
      ls::create<Op>(builder, results, llvm::map_to_vector(operands, value_of), attributes);
  const mlir::ScopedDiagnosticHandler handler(builder.getContext(), [&](mlir::Diagnostic& report) {
    misuse(name, operands,
           absl::StrCat("does not fit: ", report.str(), ".\n  Check the sizes of this module."));
  });
  const Tensor result = first_with_line(operands).with(op->getResult(0).getAsOpaquePointer(), 0);
  return succeeded(mlir::verify(op)) ? result : operands.front();
}

// In PyTorch it would work on each group alone.
bool refuses_view(const char* name, const Tensor& input) {
  if (grouping_of(input).groups > 1) {
    misuse(name, input, "works on all of a token's features.\n  Give it flatten(x).");
  }
  return grouping_of(input).groups > 1;
}

void set_if_given(mlir::NamedAttrList& attributes, mlir::Builder& builder, llvm::StringRef name,
                  std::optional<double> number) {
  if (number) {
    attributes.set(name, builder.getF64FloatAttr(*number));
  }
}

}  // namespace

Tensor linear(Tensor input, Tensor weight) {
  if (refuses_view("linear", input)) {
    return input;
  }
  return emit<ls::LinearOp>("linear", activation(input, size_of(weight, 0)),
                            {in_precision(input), weight});
}

Tensor embedding(Tensor ids, Tensor table) { return embedding(ids, table, std::nullopt); }

Tensor embedding(Tensor ids, Tensor table, std::optional<int64_t> padding) {
  mlir::NamedAttrList attributes;
  if (padding && (*padding < 0 || *padding >= size_of(table, 0))) {
    return misuse("embedding", {ids, table}, "needs a padding row that the table has.");
  }
  if (padding) {
    attributes.set("padding", builder_of(ids).getI64IntegerAttr(*padding));
  }
  return emit<ls::EmbeddingOp>("embedding", activation(ids, size_of(table, 1)), {ids, table},
                               attributes);
}

Tensor rotary_angles(Tensor positions, const std::vector<float>& frequencies) {
  if (frequencies.empty()) {
    return misuse("rotary_angles", positions, "needs at least one frequency.");
  }
  return emit<ls::RotaryAnglesOp>(
      "rotary_angles", per_token(positions, 2 * std::ssize(frequencies)), positions,
      {{"frequencies", builder_of(positions).getDenseF32ArrayAttr(frequencies)}});
}

Tensor attention(Tensor query, Tensor key, Tensor value, Tensor key_limits, int64_t head_size,
                 const Dropout& dropout) {
  return attention(query, key, value, key_limits, head_size, dropout, {});
}

Tensor attention(Tensor query, Tensor key, Tensor value, Tensor key_limits, int64_t head_size,
                 const Dropout& dropout, const ScoreOptions& options) {
  if (head_size < 1 || !dropout.has_valid_probability()) {
    return misuse("attention", {query, key, value},
                  "needs a positive head size, and a probability from 0 and below 1.");
  }
  const auto has_other_heads = [&](const Tensor& tensor) {
    return tensor.group_size() > 0 && tensor.group_size() != head_size;
  };
  if (std::ranges::any_of(std::array{query, key, value}, has_other_heads)) {
    return misuse("attention", {query, key, value},
                  absl::StrCat("has the head size ", head_size,
                               ", which is not the size of the groups.\n  Make the two agree."));
  }
  Graph& graph = query.graph();
  mlir::Builder& builder = builder_of(query);
  llvm::SmallVector<Tensor> operands = {in_precision(query), in_precision(key), in_precision(value),
                                        key_limits};
  mlir::NamedAttrList attributes;
  attributes.set("head_size", builder.getI64IntegerAttr(head_size));
  set_if_given(attributes, builder, "scale", options.scale);
  set_if_given(attributes, builder, "cap", options.cap);
  if (options.window) {
    attributes.set("window", builder.getI64IntegerAttr(*options.window));
  }
  if (dropout.noise && dropout.probability > 0) {
    operands.push_back(*dropout.noise);
    attributes.set("probability", builder.getF64FloatAttr(dropout.probability));
    attributes.set("site", builder.getI64IntegerAttr(graph.next_dropout_site()));
  }
  const auto attend = [&] {
    return emit<ls::AttentionOp>(
        "attention", {type_of(operands.front()), per_token(query, size_of(query, 2) / head_size)},
        operands, attributes);
  };
  const Tensor result = graph.recomputes_attention ? graph.recomputed(attend) : attend();
  return result.with(result.value(), query.group_size());
}

Tensor select_tokens(Tensor input, Tensor places) {
  const mlir::Type type =
      per_token(places, size_of(input, 2)).clone(mlir::getElementTypeOrSelf(type_of(input)));
  const Tensor result = emit<ls::SelectTokensOp>("select_tokens", type, {input, places});
  return result.with(result.value(), input.group_size());
}

Tensor label_log_probs(Tensor hidden, Tensor weight, Tensor labels) {
  return label_log_probs(hidden, weight, labels, {});
}

Tensor label_log_probs(Tensor hidden, Tensor weight, Tensor labels, const LogitOptions& options) {
  if (refuses_view("label_log_probs", hidden)) {
    return hidden;
  }
  mlir::NamedAttrList attributes;
  attributes.set("vocabulary", builder_of(hidden).getI64IntegerAttr(size_of(weight, 0)));
  set_if_given(attributes, builder_of(hidden), "cap", options.cap);
  const double of_job = hidden.graph().temperature;
  set_if_given(attributes, builder_of(hidden), "temperature",
               of_job != 1 ? options.temperature.value_or(1) * of_job : options.temperature);
  const mlir::Type type = per_token(labels);
  return emit<ls::HeadOp>("label_log_probs", {type, type, type},
                          {in_precision(hidden), weight, labels}, attributes);
}

Tensor label_hits(Tensor log_probs) {
  mlir::Value value = value_of(log_probs);
  while (auto annotation = value.getDefiningOp<dist::ConstrainOp>()) {
    value = annotation.getInput();
  }
  auto head = value.getDefiningOp<ls::HeadOp>();
  if (!head) {
    return misuse("label_hits", log_probs,
                  "needs a result of label_log_probs().\n  Return the head's result as it is.");
  }
  return log_probs.with(mlir::Value(head.getHits()).getAsOpaquePointer(), 0);
}

Tensor segment_spread(Tensor values, Tensor ranges, Tensor model) {
  return emit<ls::SegmentSumGradOp>("segment_spread", type_of(model), {values, ranges});
}

Tensor segment_sum(Tensor input, Tensor ranges) {
  return emit<ls::SegmentSumOp>("segment_sum", per_token(ranges), {input, ranges});
}

}  // namespace lockstep

// What is computed from parameters alone is an op too, whose result has no tokens. Each user takes
// its expression in, so that every token gives the parameter a contribution of its own, and
// Graph::finish() removes it.
#include "frontend/rowwise_op.h"

#include "dialects/tensor/rowwise.h"

namespace lockstep {
namespace {

using rowwise::Op;

mlir::RankedTensorType type_of(const Tensor& tensor) {
  return mlir::cast<mlir::RankedTensorType>(value_of(tensor).getType());
}

bool has_tokens(const Tensor& tensor) { return !dist::is_state(value_of(tensor)); }

bool is_matrix(const Tensor& tensor) {
  return !has_tokens(tensor) && type_of(tensor).getRank() == 2;
}

class RowwiseEmitter {
 public:
  RowwiseEmitter(llvm::ArrayRef<Tensor> operands, const RowwiseOptions& options)
      : operands_(operands), options_(options), ir_(operands.front().graph().ir()) {
    for (const Tensor& operand : operands) {
      whole_.groups = std::max(whole_.groups, grouping_of(operand).groups);
      whole_.size = std::max(whole_.size, grouping_of(operand).size);
      is_view_ |= operand.group_size() > 0 || is_matrix(operand);
      tokens_ = !tokens_ && has_tokens(operand) ? type_of(operand) : tokens_;
    }
    is_pointwise_ = options.is_elementwise && llvm::all_of(operands, [&](const Tensor& operand) {
                      return allows_pointwise(operand);
                    });
    groups_ = whole_.groups * (is_pointwise_ ? whole_.size : 1);
  }

  // An error's message goes on from the function's name.
  absl::StatusOr<Tensor> emit(Formula formula) {
    llvm::SmallVector<rowwise::Value> values;
    for (const auto [index, operand] : llvm::enumerate(operands_)) {
      const bool is_last = index + 1 == operands_.size();
      const bool is_noise = is_last && options_.has_noise;
      RETURN_IF_ERROR(check(operand, is_noise));
      ASSIGN_OR_RETURN(values.emplace_back(),
                       is_noise ? add_input(value_of(operand), Op::kNoise, 1)
                                : value_for(operand, is_last && options_.shares_last));
    }
    rowwise::Value result = formula(values);
    if (options_.is_elementwise && !is_pointwise_) {
      result = expand(result, whole_.size);
    }
    const rowwise::Built built = builder_.finish(result);
    if (!built.expression.is_within_limits()) {
      return refusal("is past the limits of one op: ", rowwise::kMostTensors, " tensors, ",
                     rowwise::kMostNodes, " steps, and ", rowwise::kMostWidth,
                     " features in a group.\n  Do it in parts.");
    }
    const int64_t features = groups_ * result.width();
    const ls::RowwiseOp op =
        ls::create_rowwise(ir_.micro_batch, result_type(features), built, tensors_);
    const Tensor tensor = first_with_line(operands_).with(op->getResult(0).getAsOpaquePointer(),
                                                          is_view_ ? features / whole_.groups : 0);
    if (!tokens_) {
      ir_.formulas.emplace_back(op, place_of(tensor));
    }
    return tensor;
  }

 private:
  // Whether each feature can be a group of its own, which lets ranks split them anywhere.
  bool allows_pointwise(const Tensor& operand) const {
    const Grouping own = grouping_of(operand);
    const int64_t elements = own.groups * own.size;
    ls::RowwiseOp formula = formula_behind(operand);
    return (elements == 1 || elements == whole_.groups * whole_.size) &&
           (!is_matrix(operand) || own.size == 1) &&
           (!formula || formula.getExpression().getValue().is_pointwise());
  }

  absl::Status check(const Tensor& operand, bool is_noise) const {
    const mlir::RankedTensorType type = type_of(operand);
    if (type.getElementType().isInteger() != is_noise) {
      return refusal(is_noise ? "needs the batch's noise." : "takes floats, not ids or places.");
    }
    if (has_tokens(operand) &&
        (type.getEncoding() != tokens_.getEncoding() ||
         type.getShape().take_front(2) != tokens_.getShape().take_front(2))) {
      return refusal("mixes different tokens, such as a row's and those selected from it.\n  ",
                     "Use select_tokens() on both or on neither.");
    }
    if (has_tokens(operand) && !is_noise &&
        (type.getRank() != tokens_.getRank() || type.getRank() > 3)) {
      return refusal("mixes tensors with and without features.\n  Use squeeze() or unsqueeze().");
    }
    if (has_tokens(operand) && type.getRank() == 2 && !options_.is_elementwise) {
      return refusal("works on the features of each token, never across tokens.\n  Give it a ",
                     "tensor of [rows, tokens, features].");
    }
    const Grouping own = grouping_of(operand);
    if ((own.groups != 1 && own.groups != whole_.groups) ||
        (options_.is_elementwise && own.size != 1 && own.size != whole_.size) ||
        (tokens_ && tokens_.getRank() == 2 && own.groups * own.size != 1)) {
      return refusal(
          "cannot broadcast them.\n  The last sizes must be equal or 1, and so must the ",
          "numbers of groups. unflatten() and flatten() change both.");
    }
    return absl::OkStatus();
  }

  rowwise::Value add_input(mlir::Value tensor, Op kind, int64_t width) {
    // A formula may use a parameter many times.
    const auto same = std::ranges::find_if(weights_, [&](const auto& known) {
      return known.first == tensor && known.second.node() == rowwise::Node{kind, width};
    });
    if (same != weights_.end()) {
      return same->second;
    }
    tensors_.push_back(tensor);
    const rowwise::Value input = builder_.input(kind, width);
    if (rowwise::is_weight(kind)) {
      weights_.emplace_back(tensor, input);
    }
    return input;
  }

  absl::StatusOr<rowwise::Value> value_for(const Tensor& operand, bool must_be_shared) {
    const Grouping own = grouping_of(operand);
    const int64_t width = is_pointwise_ ? 1 : own.size;
    const bool is_grouped = !must_be_shared && own.groups * own.size == groups_ * width;
    if (has_tokens(operand)) {
      return add_input(value_of(operand), is_grouped ? Op::kToken : Op::kSharedToken, width);
    }
    if (ls::RowwiseOp formula = formula_behind(operand)) {
      return take_in(formula, is_grouped, width);
    }
    return add_input(value_of(operand), is_grouped ? Op::kWeight : Op::kSharedWeight, width);
  }

  absl::StatusOr<rowwise::Value> take_in(ls::RowwiseOp formula, bool is_grouped, int64_t width) {
    const rowwise::Expression& expression = formula.getExpression().getValue();
    const int64_t merged = expression.is_pointwise() ? width : 1;
    if (expression.result_width(0) * merged != width) {
      return refusal("takes a parameter's groups of ", expression.result_width(0), " as groups of ",
                     width, ".\n  Use unflatten() on the parameter itself, and on the activation.");
    }
    llvm::SmallVector<rowwise::Value> inputs;
    for (const auto [input, tensor] : llvm::zip(expression.inputs(), formula->getOperands())) {
      const bool is_own_grouped = rowwise::is_grouped(input.op);
      inputs.push_back(add_input(tensor,
                                 is_grouped && is_own_grouped ? Op::kWeight : Op::kSharedWeight,
                                 input.width * (is_own_grouped ? merged : 1)));
    }
    return builder_.splice(expression, inputs, merged).front();
  }

  mlir::Type result_type(int64_t features) const {
    const mlir::Type float32 = ir_.micro_batch.getF32Type();
    if (!tokens_) {
      return mlir::RankedTensorType::get({features}, float32);
    }
    if ((options_.rank > 0 ? options_.rank : tokens_.getRank()) == 2) {
      return ls::with_shape(tokens_, tokens_.getShape().take_front(2)).clone(float32);
    }
    const bool has_float32 =
        llvm::any_of(operands_.drop_back(options_.shares_last ? 1 : 0), [](const Tensor& operand) {
          return has_tokens(operand) && type_of(operand).getElementType().isF32();
        });
    const mlir::Type by_rule = has_float32 ? float32 : ir_.precision;
    return ls::float_features(tokens_, features)
        .clone(options_.element ? options_.element : by_rule);
  }

  const llvm::ArrayRef<Tensor> operands_;
  const RowwiseOptions options_;
  GraphIr& ir_;
  Grouping whole_;  // What the operands broadcast to.
  bool is_view_ = false;
  mlir::RankedTensorType tokens_;  // Of the first operand that has any.
  bool is_pointwise_ = false;
  int64_t groups_ = 1;  // Of the op.
  rowwise::Builder builder_;
  llvm::SmallVector<mlir::Value> tensors_;  // For each of the builder's inputs.
  std::vector<std::pair<mlir::Value, rowwise::Value>> weights_;
};

}  // namespace

ls::RowwiseOp formula_behind(const Tensor& tensor) {
  return has_tokens(tensor) ? nullptr : value_of(tensor).getDefiningOp<ls::RowwiseOp>();
}

Grouping grouping_of(const Tensor& tensor) {
  const llvm::ArrayRef<int64_t> shape = type_of(tensor).getShape();
  if (is_matrix(tensor)) {
    return {shape[0], shape[1]};
  }
  const int64_t features = shape.size() > (has_tokens(tensor) ? 2 : 0) ? shape.back() : 1;
  const int64_t size = tensor.group_size() > 0 ? tensor.group_size() : features;
  return {features / size, size};
}

Tensor emit_rowwise(const char* name, llvm::ArrayRef<Tensor> operands, Formula formula,
                    const RowwiseOptions& options) {
  const absl::StatusOr<Tensor> result = RowwiseEmitter(operands, options).emit(formula);
  return result.ok() ? *result : misuse(name, operands, std::string(result.status().message()));
}

Tensor emit_primitive(const char* name, Op op, llvm::ArrayRef<Tensor> operands) {
  return emit_rowwise(name, operands, [&](Values values) {
    rowwise::Node node = {op};
    std::ranges::transform(values, node.operands.begin(), &rowwise::Value::index);
    return values.front().builder->add(node);
  });
}

Tensor emit_unary(const char* name, const Tensor& input,
                  llvm::function_ref<rowwise::Value(rowwise::Value)> function,
                  const RowwiseOptions& options) {
  return emit_rowwise(name, input, [&](Values values) { return function(values[0]); }, options);
}

Tensor converted(const Tensor& input, mlir::Type element) {
  const mlir::RankedTensorType type = type_of(input);
  if (type.getRank() != 3 || type.getElementType() == element) {
    return input;
  }
  return emit_unary("type_as", input, [](rowwise::Value x) { return x; }, {.element = element});
}

}  // namespace lockstep

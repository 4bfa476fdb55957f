#include "frontend/expression.h"

#include "dialects/tensor/rowwise.h"
#include "frontend/graph_ir.h"
#include "runtime/rowwise/text.h"

namespace lockstep {

Tensor apply_expression(const std::string& text, const std::vector<Tensor>& operands,
                        int64_t features, bool is_float32) {
  const absl::StatusOr<rowwise::Expression> expression = rowwise::from_text(text);
  const auto tokens = std::ranges::find_if(operands, [](const Tensor& operand) {
    return dist::shape_of(value_of(operand)).size() == 3;
  });
  if (!expression.ok() || tokens == operands.end()) {
    return misuse(
        "an expression", operands,
        absl::StrCat(expression.ok() ? "has no activation" : expression.status().message(), "."));
  }
  GraphIr& ir = tokens->graph().ir();
  const mlir::RankedTensorType type =
      ls::float_features(mlir::cast<mlir::RankedTensorType>(value_of(*tokens).getType()), features);
  mlir::Operation* op = ls::create<ls::RowwiseOp>(
      ir.micro_batch, is_float32 ? mlir::Type(type) : ls::with_element(type, ir.precision),
      llvm::map_to_vector(operands, value_of),
      {{ls::kExpressionName, ls::ExpressionAttr::get(&ir.context, *expression)}});
  if (const ls::RowwiseTensors tensors(op); !tensors.fault().empty()) {
    return misuse("an expression", operands, tensors.fault() + ".");
  }
  return tokens->with(op->getResult(0).getAsOpaquePointer(), 0);
}

}  // namespace lockstep

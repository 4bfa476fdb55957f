// Adds a rowwise op to a graph, by PyTorch's rules for broadcasting and types.
#pragma once

#include "frontend/graph_ir.h"
#include "runtime/rowwise/builder.h"

namespace lockstep {

// The last two dimensions of a tensor, as functions see them.
struct Grouping {
  int64_t groups = 1;
  int64_t size = 1;
};

Grouping grouping_of(const Tensor& tensor);

// Null unless the tensor is computed from parameters alone.
ls::RowwiseOp formula_behind(const Tensor& tensor);

using Values = llvm::ArrayRef<rowwise::Value>;
using Formula = llvm::function_ref<rowwise::Value(Values)>;

struct RowwiseOptions {
  // Otherwise the formula gets whole groups, and its caller must see that their sizes suit it.
  bool is_elementwise = true;
  // The last operand is one group, which all groups share. It does not count for the result's type.
  bool shares_last = false;
  bool has_noise = false;  // As its last operand.
  mlir::Type element;      // Of the result, if not by the rule.
  int64_t rank = 0;        // Likewise.
};

// `name` is the function's, for messages.
Tensor emit_rowwise(const char* name, llvm::ArrayRef<Tensor> operands, Formula formula,
                    const RowwiseOptions& options = {});

Tensor emit_primitive(const char* name, rowwise::Op op, llvm::ArrayRef<Tensor> operands);
Tensor emit_unary(const char* name, const Tensor& input,
                  llvm::function_ref<rowwise::Value(rowwise::Value)> function,
                  const RowwiseOptions& options = {});

// `input` with that type of element.
Tensor converted(const Tensor& input, mlir::Type element);

}  // namespace lockstep

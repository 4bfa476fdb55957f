// Making and reading the two ops that hold a rowwise expression.
#pragma once

#include "dialects/tensor/dialect.h"
#include "runtime/rowwise/builder.h"

namespace lockstep::ls {

// The operands, then the results, of either op.
class RowwiseTensors {
 public:
  struct Entry {
    mlir::Value value;
    rowwise::Op kind;  // As if it were an input.
    int64_t width;
  };

  explicit RowwiseTensors(mlir::Operation* op);

  // Empty if the tensors fit the expression. Only then does the rest hold.
  const std::string& fault() const { return fault_; }

  const rowwise::Expression& expression() const { return expression_; }
  llvm::ArrayRef<Entry> entries() const { return entries_; }
  int64_t groups() const { return groups_; }
  // A tensor with the op's rows and tokens.
  mlir::RankedTensorType tokens() const { return tokens_; }

 private:
  std::string find_entries(mlir::Operation* op);
  std::string fault_of(const Entry& entry) const;

  const rowwise::Expression& expression_;
  llvm::SmallVector<Entry> entries_;
  int64_t groups_ = 1;
  mlir::RankedTensorType tokens_;
  std::string fault_;
};

// `tensors` has one for each input that the builder of `built` was asked for.
RowwiseOp create_rowwise(mlir::ImplicitLocOpBuilder& builder, mlir::TypeRange results,
                         const rowwise::Built& built, llvm::ArrayRef<mlir::Value> tensors);

// Of two tensors of one type.
mlir::Value create_sum(mlir::ImplicitLocOpBuilder& builder, mlir::Value left, mlir::Value right);
bool is_sum(RowwiseOp op);

// Float32 features for the rows and live tokens of `tokens`.
mlir::RankedTensorType float_features(mlir::RankedTensorType tokens, int64_t features);

ElementType element_type_of(mlir::Value tensor);

}  // namespace lockstep::ls

// An op's work as a product of factors, like the letters of an einsum. One algorithm propagates
// shardings through every op by its rule, and the same rule checks the op's shapes.
#pragma once

#include <optional>
#include <string>

#include "mlir/IR/Operation.h"

namespace lockstep::dist {

// What it means for a result not to have a factor.
enum class Sum {
  kNone,      // Every result has it.
  kTree,      // A float sum, which may be split only into whole subtrees of its grains.
  kDisjoint,  // A float sum with at most one term that is not zero, which has no order.
  kInteger,   // A sum into an integer accumulator, which has no order.
};

// Two kinds of factor belong to one mesh axis each, and share their dimension with others.
enum class Special {
  kNo,
  kBlocks,  // A row's blocks, which the context axis splits before any other.
  // Experts, which the data axis splits after any other. That axis splits the op's rows as well, as
  // their tokens travel to the experts and back.
  kTravel,
};

struct Factor {
  char letter = 0;
  int64_t size = 0;  // It can be split into any number of shards that divides this.
  Sum sum = Sum::kNone;
  bool is_grained = false;     // The op's `grains` attribute counts along it.
  bool is_indexed = false;     // The kernel must know which shard of it the rank has.
  bool is_uneven = false;      // It also splits into a number of shards that does not divide it.
  bool keeps_zeros = true;     // Zeros that pad it change no real element and stay zeros.
  bool takes_context = false;  // Context ranks would rather split it than the blocks.
  Special special = Special::kNo;
};

// Indices of factors, slowest first. What they leave of the dimension is never split, so an empty
// list is a dimension that the op needs whole.
using DimensionFactors = llvm::SmallVector<int, 2>;
using TensorFactors = llvm::SmallVector<DimensionFactors, 3>;

class FactorRule {
 public:
  // `notation` has a letter for each dimension of the operands and results, as in "rtk,nk->rtn".
  // Dimensions with one letter have one size. A capital, or `_` for a size of its own, is needed
  // whole. Letters in brackets, "(hg)", are the slowest factors of a dimension of any size.
  FactorRule(mlir::Operation* op, llvm::StringRef notation);

  // Every operand and result that is not a scalar has the same factors.
  static FactorRule elementwise(mlir::Operation* op);

  // Factors are as large as their dimensions unless one of the next two says otherwise.
  FactorRule& size(char letter, int64_t size);
  FactorRule& grains(char letter, std::optional<uint64_t> grains);
  FactorRule& sum(llvm::StringRef letters, Sum sum);
  FactorRule& indexed(char letter);
  FactorRule& without_padding();
  // The tokens with these letters may be split between blocks, all in the same way. That is the
  // factor `b`.
  FactorRule& blocks(llvm::StringRef letters);
  FactorRule& takes_context(llvm::StringRef letters);
  FactorRule& travels(char letter);
  // For all factors. Those of a dimension with live counts are uneven anyway.
  FactorRule& uneven();

  llvm::ArrayRef<Factor> factors() const { return factors_; }
  // The operands, then the results.
  llvm::ArrayRef<TensorFactors> tensors() const { return tensors_; }

  // Whether the dimension has a capital.
  bool is_named_whole(size_t tensor, size_t dimension) const;

  mlir::LogicalResult verify(mlir::Operation* op) const;

 private:
  void parse_tensor(llvm::StringRef text, llvm::ArrayRef<int64_t> shape);
  int find_or_add(char letter, int64_t size);

  llvm::SmallVector<Factor> factors_;
  llvm::SmallVector<TensorFactors> tensors_;
  // For each tensor, the letter that each dimension's size must agree with, or `_`.
  llvm::SmallVector<std::string> size_letters_;
};

// Operand or result number `index`, counted as in FactorRule::tensors().
mlir::Value tensor_at(mlir::Operation* op, size_t index);

// Dimension 1 of a tensor with live counts.
bool is_ragged(mlir::Type tensor_type, size_t dimension);

llvm::ArrayRef<int64_t> shape_of(mlir::Value value);

}  // namespace lockstep::dist

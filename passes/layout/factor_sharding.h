// How one op is split: the mesh axes on each of its factors.
#pragma once

#include "dialects/sharding/dialect.h"

namespace lockstep {

class FactorSharding {
 public:
  // Takes as much of the tensors' splits as the op can use. `shardings` has those of the operands,
  // then those of the results. Where they disagree, what is dearest to move wins: a tensor that is
  // updated in place, then one that is loaded from a global, then other operands, then results.
  // An integer sum is split only by `summable_axes`.
  FactorSharding(mlir::Operation* op, const dist::FactorRule& rule,
                 llvm::ArrayRef<const dist::Sharding*> shardings,
                 const dist::AxisList& summable_axes);

  // Moves as much of the context axis as fits from the blocks to the factors that take it. That
  // stays within the op, so propagation leaves it out.
  void trade_blocks();

  // What the split asks of an operand or gives a result, without its unreduced axes.
  dist::Sharding sharding_of_tensor(size_t index) const;

  // The axes over which a result is a partial sum, because it lacks their factors.
  dist::AxisList summed_axes(size_t index) const;

  // The axes on the factor that has `flag`, if there is one.
  dist::AxisList axes_where(bool dist::Factor::* flag) const;

  dist::AxisList axes_of(dist::Special special) const;

  // The annotation that put some of `axes` on a factor other than `factor`, if one did.
  mlir::StringAttr cause_of_rival(int factor, const dist::AxisList& axes) const;

 private:
  void offer(const dist::DimensionFactors& factors, const dist::DimensionSharding& dimension);
  std::optional<dist::AxisList> offer_to(int factor, const dist::AxisList& axes,
                                         mlir::StringAttr cause);
  bool try_to_extend(int factor, const dist::AxisList& axes);
  bool owns_whole_subtrees(int factor, int64_t shards) const;

  const dist::FactorRule& rule_;
  const dist::AxisList summable_axes_;
  llvm::SmallVector<dist::DimensionSharding> factors_;
  llvm::SmallVector<bool> is_settled_;
};

// Fails, with a diagnostic, on an op whose order of sums is still open.
mlir::LogicalResult check_order_is_fixed(mlir::Operation* op, const dist::FactorRule& rule);

}  // namespace lockstep

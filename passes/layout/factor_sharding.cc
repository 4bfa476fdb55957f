#include "passes/layout/factor_sharding.h"

#include "dialects/tensor/dialect.h"

namespace lockstep {
namespace {

enum class Priority { kInPlace, kLoaded, kOperand, kResult };

Priority priority_of(mlir::Operation* op, size_t index) {
  if (index >= op->getNumOperands()) {
    return Priority::kResult;
  }
  if (dist::in_place_result(op->getOpOperand(index))) {
    return Priority::kInPlace;
  }
  mlir::Operation* source = op->getOperand(index).getDefiningOp();
  // A weight that ZeRO gathers counts as loaded.
  if (mlir::isa<dist::ReshardOp>(source) && dist::is_state(op->getOperand(index))) {
    source = source->getOperand(0).getDefiningOp();
  }
  return mlir::isa<ls::LoadOp>(source) ? Priority::kLoaded : Priority::kOperand;
}

}  // namespace

FactorSharding::FactorSharding(mlir::Operation* op, const dist::FactorRule& rule,
                               llvm::ArrayRef<const dist::Sharding*> shardings,
                               const dist::AxisList& summable_axes)
    : rule_(rule),
      summable_axes_(summable_axes),
      factors_(rule.factors().size()),
      is_settled_(rule.factors().size()) {
  for (const Priority priority :
       {Priority::kInPlace, Priority::kLoaded, Priority::kOperand, Priority::kResult}) {
    for (const auto [index, tensor] : llvm::enumerate(rule.tensors())) {
      if (priority_of(op, index) != priority) {
        continue;
      }
      for (const auto [factors, dimension] : llvm::zip(tensor, shardings[index]->dimensions)) {
        offer(factors, dimension);
        // Splitting it further would mean gathering the whole tensor again afterwards.
        for (const int factor : factors) {
          is_settled_[factor] |= priority == Priority::kInPlace && !dimension.is_open;
        }
      }
    }
  }
}

void FactorSharding::offer(const dist::DimensionFactors& factors,
                           const dist::DimensionSharding& dimension) {
  dist::AxisList rest = dimension.axes;
  for (const int factor : factors) {
    const int64_t size = rule_.factors()[factor].size;
    const dist::AxisSplit split = rule_.factors()[factor].is_uneven ? dist::AxisSplit{rest, {}}
                                                                    : dist::split_axes(rest, size);
    // If the faster axes cannot be used, the slower ones may still be.
    for (dist::AxisList axes = split.major; !axes.empty(); axes.pop_back()) {
      if (try_to_extend(factor, axes)) {
        factors_[factor].cause = dimension.cause;
      }
    }
    // A faster factor can be split only once the slower ones are split into single elements.
    if (factors_[factor].axes != split.major || dist::shard_count(split.major) != size) {
      return;
    }
    rest = split.minor;
  }
}

bool FactorSharding::try_to_extend(int factor, const dist::AxisList& axes) {
  const std::optional<dist::AxisList> added = dist::strip_prefix(axes, factors_[factor].axes);
  if (is_settled_[factor] || !added || added->empty()) {
    return false;
  }
  const dist::Factor& description = rule_.factors()[factor];
  const bool owns_whole_subtrees = is_power_of_two(description.size / dist::shard_count(axes));
  if ((description.sum == dist::Sum::kTree && !owns_whole_subtrees) ||
      (description.sum == dist::Sum::kInteger && !dist::contains(summable_axes_, axes))) {
    return false;
  }
  for (const dist::DimensionSharding& other : factors_) {
    if (dist::overlap(other.axes, *added)) {
      return false;
    }
  }
  factors_[factor].axes = axes;
  return true;
}

dist::Sharding FactorSharding::sharding_of_tensor(size_t index) const {
  dist::Sharding sharding;
  for (const dist::DimensionFactors& factors : rule_.tensors()[index]) {
    dist::DimensionSharding& dimension = sharding.dimensions.emplace_back();
    for (const int factor : factors) {
      dimension.axes = dist::concatenate(dimension.axes, factors_[factor].axes);
      dimension.cause = dimension.cause ? dimension.cause : factors_[factor].cause;
    }
  }
  return sharding;
}

dist::AxisList FactorSharding::summed_axes(size_t index) const {
  dist::AxisList axes;
  for (const auto [factor, sharding] : llvm::enumerate(factors_)) {
    const auto has_factor = [factor](const dist::DimensionFactors& factors) {
      return llvm::is_contained(factors, static_cast<int>(factor));
    };
    if (llvm::none_of(rule_.tensors()[index], has_factor)) {
      axes = dist::concatenate(axes, sharding.axes);
    }
  }
  return axes;
}

dist::AxisList FactorSharding::axes_where(bool dist::Factor::* flag) const {
  dist::AxisList axes;
  for (const auto [factor, sharding] : llvm::zip(rule_.factors(), factors_)) {
    if (factor.*flag) {
      llvm::append_range(axes, sharding.axes);
    }
  }
  return axes;
}

mlir::StringAttr FactorSharding::cause_of_rival(int factor, const dist::AxisList& axes) const {
  for (const auto [other, sharding] : llvm::enumerate(factors_)) {
    if (static_cast<int>(other) != factor && dist::overlap(sharding.axes, axes)) {
      return sharding.cause;
    }
  }
  return nullptr;
}

mlir::LogicalResult check_order_is_fixed(mlir::Operation* op, const dist::FactorRule& rule) {
  const bool is_grained = std::ranges::any_of(rule.factors(), &dist::Factor::is_grained);
  if (is_grained && !op->hasAttr(ls::kGrainsName)) {
    return op->emitOpError("has no order for its sum yet; run ls-cut-grains first");
  }
  return mlir::success();
}

}  // namespace lockstep

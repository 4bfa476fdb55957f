#include "passes/layout/factor_sharding.h"

#include <numeric>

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
  std::optional<dist::AxisList> rest = dimension.axes;
  if (!factors.empty() && rule_.factors()[factors.back()].special == dist::Special::kTravel) {
    const auto [others, of_data] = dist::split_before(*rest, step_names::kDataAxis);
    offer_to(factors.front(), others, dimension.cause);
    if (factors_[factors.front()].axes == others) {
      offer_to(factors.back(), dist::only(of_data, step_names::kDataAxis), dimension.cause);
    }
    return;
  }
  for (size_t index = 0; rest && index < factors.size(); ++index) {
    rest = offer_to(factors[index], *rest, dimension.cause);
  }
}

// Returns what is left for the dimension's faster factors, if they may be split.
std::optional<dist::AxisList> FactorSharding::offer_to(int factor, const dist::AxisList& axes,
                                                       mlir::StringAttr cause) {
  const dist::Factor& description = rule_.factors()[factor];
  dist::AxisSplit split = {axes, {}};
  if (description.special == dist::Special::kBlocks) {
    split = dist::split_before(axes, step_names::kTensorAxis);
  } else if (!description.is_uneven && description.special == dist::Special::kNo) {
    // Features are split by context ranks only on their way out of attention.
    split = dist::split_axes(dist::split_before(axes, step_names::kContextAxis).major,
                             description.size);
  }
  // If the faster axes cannot be used, the slower ones may still be.
  for (dist::AxisList usable = split.major; !usable.empty(); usable.pop_back()) {
    if (try_to_extend(factor, usable)) {
      factors_[factor].cause = cause;
    }
  }
  // A faster factor can be split only once the slower ones are split into single elements.
  const bool is_used_up = description.special == dist::Special::kBlocks ||
                          dist::shard_count(split.major) == description.size;
  return factors_[factor].axes == split.major && is_used_up ? std::optional(split.minor)
                                                            : std::nullopt;
}

bool FactorSharding::owns_whole_subtrees(int factor, int64_t shards) const {
  const dist::Factor& description = rule_.factors()[factor];
  return description.sum != dist::Sum::kTree || is_power_of_two(description.size / shards);
}

bool FactorSharding::try_to_extend(int factor, const dist::AxisList& axes) {
  const std::optional<dist::AxisList> added = dist::strip_prefix(axes, factors_[factor].axes);
  if (is_settled_[factor] || !added || added->empty()) {
    return false;
  }
  // Terms that travel are added where they arrive.
  const dist::AxisList staying = dist::subtract(axes, axes_of(dist::Special::kTravel));
  if (!owns_whole_subtrees(factor, dist::shard_count(axes)) ||
      (rule_.factors()[factor].sum == dist::Sum::kInteger &&
       !dist::contains(summable_axes_, staying))) {
    return false;
  }
  const bool travels = rule_.factors()[factor].special == dist::Special::kTravel;
  for (const auto [description, other] : llvm::zip(rule_.factors(), factors_)) {
    if (!travels && description.special != dist::Special::kTravel &&
        dist::overlap(other.axes, *added)) {
      return false;
    }
  }
  factors_[factor].axes = axes;
  return true;
}

// The blocks keep the slowest part of the axis, so that each rank still has one run of them.
void FactorSharding::trade_blocks() {
  const dist::AxisList context = axes_of(dist::Special::kBlocks);
  int64_t left = dist::shard_count(context);
  llvm::SmallVector<std::pair<int, int64_t>> takers;
  for (const auto [factor, description] : llvm::enumerate(rule_.factors())) {
    if (!description.takes_context) {
      continue;
    }
    const int64_t shards = dist::shard_count(factors_[factor].axes);
    const int64_t taken = std::gcd(left, description.size / shards);
    if (!owns_whole_subtrees(static_cast<int>(factor), shards * taken)) {
      break;
    }
    takers.emplace_back(factor, taken);
    left /= taken;
    if (shards * taken != description.size) {
      break;
    }
  }
  dist::AxisSplit split = dist::split_axes(context, left);
  for (auto [description, sharding] : llvm::zip(rule_.factors(), factors_)) {
    sharding.axes = description.special == dist::Special::kBlocks ? split.major : sharding.axes;
  }
  for (const auto [factor, taken] : takers) {
    split = dist::split_axes(split.minor, taken);
    factors_[factor].axes = dist::concatenate(factors_[factor].axes, split.major);
  }
}

dist::AxisList FactorSharding::axes_of(dist::Special special) const {
  const llvm::ArrayRef<dist::Factor> all = rule_.factors();
  const auto* found = std::ranges::find(all, special, &dist::Factor::special);
  return found == all.end() ? dist::AxisList() : factors_[found - all.begin()].axes;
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
  dist::AxisList arrived;
  for (const auto [factor, sharding] : llvm::enumerate(factors_)) {
    const auto has_factor = [factor](const dist::DimensionFactors& factors) {
      return llvm::is_contained(factors, static_cast<int>(factor));
    };
    const bool is_there = llvm::any_of(rule_.tensors()[index], has_factor);
    if (rule_.factors()[factor].special == dist::Special::kTravel) {
      arrived = is_there ? sharding.axes : arrived;
    } else if (!is_there) {
      axes = dist::concatenate(axes, sharding.axes);
    }
  }
  return dist::subtract(axes, arrived);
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

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_LOWERRESHARDSPASS
#include "passes/passes.h.inc"

namespace {

// The context axis cuts in its own way, so it is a step of its own. Slowest first.
llvm::SmallVector<dist::AxisList, 3> in_steps(const dist::AxisList& axes) {
  const auto [before, rest] = dist::split_before(axes, step_names::kContextAxis);
  const dist::AxisList context = dist::only(rest, step_names::kContextAxis);
  llvm::SmallVector<dist::AxisList, 3> steps = {before, context, dist::subtract(rest, context)};
  llvm::erase_if(steps, std::mem_fn(&dist::AxisList::empty));
  return steps;
}

// Walks from the source sharding to the target, and makes the tensor small before it moves it:
// first the slices that need no axis in use, then reductions, then all-to-alls. Gathers come last,
// but for the slices that needed the axes that they free.
class ReshardLowering {
 public:
  explicit ReshardLowering(dist::ReshardOp reshard)
      : builder_(reshard.getLoc(), reshard),
        value_(reshard.getInput()),
        type_(reshard.getType()),
        current_(reshard.getSource().getValue()),
        target_(reshard.getTarget().getValue()) {}

  mlir::Value run() {
    const auto dimensions = llvm::seq<size_t>(current_.dimensions.size());
    for (const auto step : {&ReshardLowering::slice, &ReshardLowering::scatter}) {
      llvm::for_each(dimensions, std::bind_front(step, this));
    }
    reduce();
    for (const auto step :
         {&ReshardLowering::exchange, &ReshardLowering::gather, &ReshardLowering::slice}) {
      llvm::for_each(dimensions, std::bind_front(step, this));
    }
    return value_;
  }

 private:
  // The axes that the target has after the current ones.
  dist::AxisList missing(size_t dimension) const {
    return dist::strip_prefix(target_.dimensions[dimension].axes,
                              current_.dimensions[dimension].axes)
        .value_or(dist::AxisList());
  }

  // The current axes from the first that the target lacks.
  dist::AxisList surplus(size_t dimension) const {
    const dist::AxisList& axes = current_.dimensions[dimension].axes;
    return *dist::strip_prefix(axes, dist::common_prefix(axes, target_.dimensions[dimension].axes));
  }

  dist::AxisList to_reduce() const { return dist::subtract(current_.unreduced, target_.unreduced); }

  void drop_surplus(size_t dimension) {
    dist::DimensionSharding& split = current_.dimensions[dimension];
    const dist::AxisList kept = dist::common_prefix(split.axes, target_.dimensions[dimension].axes);
    split = {kept, false, kept.empty() ? nullptr : split.cause};
  }

  void add_axes(size_t dimension, const dist::AxisList& axes) {
    const dist::AxisList all = dist::concatenate(current_.dimensions[dimension].axes, axes);
    current_.dimensions[dimension] = {all, false, target_.dimensions[dimension].cause};
  }

  void slice(size_t dimension) {
    const dist::AxisList axes = missing(dimension);
    const auto uses_axes = [&](const auto& other) { return dist::overlap(other.axes, axes); };
    if (!axes.empty() && !dist::overlap(current_.unreduced, axes) &&
        llvm::none_of(current_.dimensions, uses_axes)) {
      for (const dist::AxisList& step : in_steps(axes)) {
        add_axes(dimension, step);
        emit<dist::SliceOp>(value_.getType(), step, dimension);
      }
    }
  }

  // An activation's tree must be summed over all of its axes at once. State has no such order.
  void scatter(size_t dimension) {
    const dist::AxisList axes = missing(dimension);
    const bool is_one_step = axes == to_reduce() && in_steps(axes).size() == 1;
    if (!is_one_step && !(dist::is_state(value_) && dist::contains(to_reduce(), axes))) {
      return;
    }
    for (const dist::AxisList& step : in_steps(axes)) {
      current_.unreduced = dist::subtract(current_.unreduced, step);
      add_axes(dimension, step);
      emit<dist::ReduceScatterOp>(type_, step, dimension);
    }
  }

  void reduce() {
    if (const dist::AxisList axes = to_reduce(); !axes.empty()) {
      current_.unreduced = target_.unreduced;
      emit<dist::AllReduceOp>(type_, axes, nullptr);
    }
  }

  void exchange(size_t dimension) {
    const dist::AxisList axes = surplus(dimension);
    for (size_t other = 0; other < current_.dimensions.size() && !axes.empty(); ++other) {
      if (missing(other) == axes) {
        drop_surplus(dimension);
        current_.dimensions[other] = target_.dimensions[other];
        emit<dist::AllToAllOp>(type_, axes, dimension, other);
      }
    }
  }

  void gather(size_t dimension) {
    const auto steps = in_steps(surplus(dimension));
    for (const dist::AxisList& step : llvm::reverse(steps)) {
      dist::DimensionSharding& split = current_.dimensions[dimension];
      split.axes = dist::subtract(split.axes, step);
      split.cause = split.axes.empty() ? nullptr : split.cause;
      emit<dist::AllGatherOp>(type_, step, dimension);
    }
  }

  template <typename Op, typename... Rest>
  void emit(mlir::Type type, const dist::AxisList& axes, Rest... rest) {
    mlir::Operation* op = Op::create(builder_, type, value_,
                                     dist::AxesAttr::get(builder_.getContext(), axes), rest...);
    dist::set_shardings(op, current_);
    value_ = op->getResult(0);
  }

  mlir::ImplicitLocOpBuilder builder_;
  mlir::Value value_;
  const mlir::Type type_;
  dist::Sharding current_;
  const dist::Sharding target_;
};

struct LowerReshards : impl::LowerReshardsPassBase<LowerReshards> {
  void runOnOperation() override {
    getOperation().walk([](dist::ReshardOp reshard) {
      reshard.replaceAllUsesWith(ReshardLowering(reshard).run());
      reshard.erase();
    });
  }
};

}  // namespace
}  // namespace lockstep

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_LOWERRESHARDSPASS
#include "passes/passes.h.inc"

namespace {

// Walks from the source sharding to the target. It reduces first, while the tensor is smallest,
// and gathers before it slices, since a slice may need an axis that a gather frees.
class ReshardLowering {
 public:
  explicit ReshardLowering(dist::ReshardOp reshard)
      : builder_(reshard.getLoc(), reshard),
        value_(reshard.getInput()),
        current_(reshard.getSource().getValue()),
        target_(reshard.getTarget().getValue()) {}

  mlir::Value run() {
    reduce();
    for (size_t dimension = 0; dimension < current_.dimensions.size(); ++dimension) {
      gather(dimension);
    }
    for (size_t dimension = 0; dimension < current_.dimensions.size(); ++dimension) {
      slice(dimension);
    }
    return value_;
  }

 private:
  void reduce() {
    const dist::AxisList axes = dist::subtract(current_.unreduced, target_.unreduced);
    current_.unreduced = target_.unreduced;
    emit<dist::AllReduceOp>(axes);
  }

  void gather(size_t dimension) {
    dist::DimensionSharding& split = current_.dimensions[dimension];
    const dist::AxisList kept = dist::common_prefix(split.axes, target_.dimensions[dimension].axes);
    const dist::AxisList axes = *dist::strip_prefix(split.axes, kept);
    split = {kept, false, kept.empty() ? nullptr : split.cause};
    emit<dist::AllGatherOp>(axes, dimension);
  }

  void slice(size_t dimension) {
    const dist::AxisList axes = *dist::strip_prefix(target_.dimensions[dimension].axes,
                                                    current_.dimensions[dimension].axes);
    current_.dimensions[dimension] = target_.dimensions[dimension];
    emit<dist::SliceOp>(axes, dimension);
  }

  template <typename Op, typename... Dimension>
  void emit(const dist::AxisList& axes, Dimension... dimension) {
    if (axes.empty()) {
      return;
    }
    value_ = Op::create(builder_, value_.getType(), value_,
                        dist::AxesAttr::get(builder_.getContext(), axes), dimension...);
    dist::set_shardings(value_.getDefiningOp(), current_);
  }

  mlir::ImplicitLocOpBuilder builder_;
  mlir::Value value_;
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

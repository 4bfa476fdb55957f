#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_LOCALIZEPASS
#include "passes/passes.h.inc"

namespace {

// Each axis in turn cuts a dimension into equal parts, rounded up.
llvm::SmallVector<int64_t> local_shape(mlir::RankedTensorType type,
                                       const dist::Sharding& sharding) {
  llvm::SmallVector<int64_t> shape(type.getShape());
  for (auto [size, dimension] : llvm::zip(shape, sharding.dimensions)) {
    size = divide_up(size, dist::shard_count(dimension.axes));
  }
  return shape;
}

// Says which part of the rank's live counts the tensor has.
mlir::FailureOr<mlir::Attribute> local_counts(mlir::Operation* op, ls::LiveAttr live,
                                              const dist::Sharding& sharding,
                                              const mlir::SymbolTable& symbols) {
  auto counts = symbols.lookup<ls::GlobalOp>(live.getCounts().getAttr());
  const std::optional<dist::AxisList> rows =
      counts
          ? dist::strip_prefix(sharding.dimensions[0].axes, counts.getSharding().dimensions[0].axes)
          : std::nullopt;
  if (!rows) {
    return op->emitOpError() << "has rows whose counts in " << live.getCounts()
                             << " the rank lacks";
  }
  const auto attribute = [&](const dist::AxisList& axes) {
    return axes.empty() ? mlir::Attribute() : dist::AxesAttr::get(op->getContext(), axes);
  };
  return ls::LiveAttr::get(op->getContext(), live.getCounts(), attribute(*rows),
                           attribute(sharding.dimensions[1].axes));
}

mlir::LogicalResult localize(mlir::Operation* op, const mlir::SymbolTable& symbols) {
  if (mlir::isa<dist::ReshardOp, dist::ConstrainOp>(op)) {
    return op->emitOpError("must become collectives before shapes are local");
  }
  for (mlir::Value result : op->getResults()) {
    const auto type = mlir::cast<mlir::RankedTensorType>(result.getType());
    const dist::Sharding sharding = dist::sharding_of(result);
    const auto live = mlir::dyn_cast_if_present<ls::LiveAttr>(type.getEncoding());
    const auto counts = live ? local_counts(op, live, sharding, symbols) : mlir::Attribute();
    if (failed(counts)) {
      return mlir::failure();
    }
    result.setType(
        mlir::RankedTensorType::get(local_shape(type, sharding), type.getElementType(), *counts));
  }
  if (const auto grains = op->getAttrOfType<mlir::IntegerAttr>(ls::kGrainsName)) {
    const int64_t shards = dist::shard_count(dist::axes_named(op, dist::kGrainAxesName));
    op->setAttr(ls::kGrainsName, mlir::Builder(op).getI64IntegerAttr(grains.getInt() / shards));
  }
  op->removeAttr(dist::kShardingsName);
  op->removeAttr(dist::kGrainAxesName);
  return mlir::success();
}

struct Localize : impl::LocalizePassBase<Localize> {
  void runOnOperation() override {
    // A global keeps its sharding, which tells the trainer what part of it each rank has.
    for (ls::GlobalOp global : getOperation().getOps<ls::GlobalOp>()) {
      const mlir::RankedTensorType whole = global.getTensorType();
      global.reshape(local_shape(whole, global.getSharding()));
      if (global.getType() != whole) {
        global.setPaddedShape(whole.getShape());
      }
    }
    const mlir::SymbolTable symbols(getOperation());
    for (mlir::Operation* op : step_ops(getOperation())) {
      if (failed(localize(op, symbols))) {
        signalPassFailure();
        return;
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_LOCALIZEPASS
#include "passes/passes.h.inc"

namespace {

mlir::FailureOr<llvm::SmallVector<int64_t>> local_shape(mlir::Operation* op, mlir::Type global_type,
                                                        const dist::Sharding& sharding) {
  const auto type = mlir::cast<mlir::RankedTensorType>(global_type);
  llvm::SmallVector<int64_t> shape(type.getShape());
  for (auto [index, size, dimension] : llvm::enumerate(shape, sharding.dimensions)) {
    const int64_t shards = dist::shard_count(dimension.axes);
    if (size % shards != 0) {
      return op->emitOpError() << "splits dimension " << index << ", of size " << size << ", into "
                               << shards << " shards";
    }
    if (index == 1 && shards > 1 && type.getEncoding()) {
      return op->emitOpError("splits a dimension whose live length differs from row to row");
    }
    size /= shards;
  }
  return shape;
}

mlir::LogicalResult localize(mlir::Operation* op) {
  if (mlir::isa<dist::ReshardOp, dist::ConstrainOp>(op)) {
    return op->emitOpError("must become collectives before shapes are local");
  }
  for (mlir::Value result : op->getResults()) {
    const auto shape = local_shape(op, result.getType(), dist::sharding_of(result));
    if (failed(shape)) {
      return mlir::failure();
    }
    result.setType(ls::with_shape(result.getType(), *shape));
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
      const auto shape = local_shape(global, global.getType(), global.getSharding());
      if (failed(shape)) {
        signalPassFailure();
        return;
      }
      global.reshape(*shape);
    }
    for (mlir::Operation* op : step_ops(getOperation())) {
      if (failed(localize(op))) {
        signalPassFailure();
        return;
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

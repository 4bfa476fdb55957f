#include "dialects/sharding/dialect.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

#include "common/numerics.h"

// Generated.
#include "dialects/sharding/dialect.cc.inc"
#include "dialects/sharding/interfaces.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/sharding/attributes.cc.inc"
#define GET_OP_CLASSES
#include "dialects/sharding/ops.cc.inc"

namespace lockstep::dist {
namespace {

mlir::LogicalResult verify_rank(mlir::Operation* op, ShardingAttr sharding) {
  const size_t rank = shape_of(op->getResult(0)).size();
  const size_t given = sharding.getValue().dimensions.size();
  if (given != rank) {
    return op->emitOpError() << "has a sharding of " << given << " dimensions for a tensor of "
                             << rank;
  }
  return mlir::success();
}

mlir::LogicalResult verify_dimension(mlir::Operation* op, uint64_t dimension) {
  const size_t rank = shape_of(op->getResult(0)).size();
  if (dimension >= rank) {
    return op->emitOpError() << "names dimension " << dimension << " of a tensor that has " << rank;
  }
  return mlir::success();
}

}  // namespace

void DistDialect::initialize() {
  addAttributes<AxesAttr, ShardingAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/sharding/ops.cc.inc"
      >();
}

mlir::LogicalResult DistDialect::verifyOperationAttribute(mlir::Operation* op,
                                                          mlir::NamedAttribute attribute) {
  if (attribute.getName() != kShardingsName) {
    return mlir::success();
  }
  const auto fits = [](mlir::Attribute element, mlir::Value result) {
    const auto sharding = mlir::dyn_cast<ShardingAttr>(element);
    return sharding && sharding.getValue().dimensions.size() == shape_of(result).size();
  };
  const auto shardings = mlir::dyn_cast<mlir::ArrayAttr>(attribute.getValue());
  if (!shardings ||
      !std::equal(shardings.begin(), shardings.end(), op->result_begin(), op->result_end(), fits)) {
    return op->emitOpError() << "needs, in " << kShardingsName
                             << ", a sharding of the right rank for each result";
  }
  return mlir::success();
}

mlir::LogicalResult ShardingAttr::verify(
    llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
    Sharding value) {  // NOLINT(performance-unnecessary-value-param): TableGen's signature.
  AxisList used = value.unreduced;
  for (const DimensionSharding& dimension : value.dimensions) {
    for (const Axis& axis : dimension.axes) {
      if (overlap(used, {axis})) {
        return emitError() << "axis " << axis.name << " is used twice in one sharding";
      }
      used.push_back(axis);
    }
  }
  return mlir::success();
}

FactorRule ConstrainOp::getFactorRule() { return FactorRule::elementwise(*this); }

mlir::LogicalResult ConstrainOp::verify() { return verify_rank(*this, getSharding()); }

mlir::LogicalResult ReshardOp::verify() {
  if (failed(verify_rank(*this, getSource())) || failed(verify_rank(*this, getTarget()))) {
    return mlir::failure();
  }
  if (!contains(getSource().getValue().unreduced, getTarget().getValue().unreduced)) {
    return emitOpError("cannot turn a whole tensor into a partial sum");
  }
  return mlir::success();
}

mlir::LogicalResult AllGatherOp::verify() { return verify_dimension(*this, getDimension()); }
mlir::LogicalResult SliceOp::verify() { return verify_dimension(*this, getDimension()); }

int64_t AllReduceOp::getWorkspaceBytes() {
  return reduction_workspace_bytes(getType().getNumElements(),
                                   getType().getElementTypeBitWidth() / 8,
                                   shard_count(getAxes().getValue()));
}

int64_t AllGatherOp::getWorkspaceBytes() { return byte_size(getType()); }

AxisList axes_named(mlir::Operation* op, llvm::StringRef name) {
  const auto axes = op->getAttrOfType<AxesAttr>(name);
  return axes ? axes.getValue() : AxisList();
}

void set_axes_named(mlir::Operation* op, llvm::StringRef name, const AxisList& axes) {
  if (!axes.empty()) {
    op->setAttr(name, AxesAttr::get(op->getContext(), axes));
  }
}

Sharding sharding_of(mlir::Value result) {
  if (auto reshard = result.getDefiningOp<ReshardOp>()) {
    return reshard.getTarget().getValue();
  }
  const auto shardings = result.getDefiningOp()->getAttrOfType<mlir::ArrayAttr>(kShardingsName);
  if (!shardings) {
    return Sharding::replicated(shape_of(result).size());
  }
  const unsigned index = mlir::cast<mlir::OpResult>(result).getResultNumber();
  return mlir::cast<ShardingAttr>(shardings[index]).getValue();
}

void set_shardings(mlir::Operation* op, llvm::ArrayRef<Sharding> shardings) {
  llvm::SmallVector<mlir::Attribute> attributes;
  bool all_replicated = true;
  for (const Sharding& sharding : shardings) {
    attributes.push_back(ShardingAttr::get(op->getContext(), sharding));
    all_replicated &= sharding.same_layout(Sharding::replicated(sharding.dimensions.size()));
  }
  if (all_replicated) {
    op->removeAttr(kShardingsName);
  } else {
    op->setAttr(kShardingsName, mlir::ArrayAttr::get(op->getContext(), attributes));
  }
}

llvm::MutableArrayRef<mlir::OpOperand> in_place_operands(mlir::Operation* op) {
  auto in_place = mlir::dyn_cast<InPlaceOpInterface>(op);
  return op->getOpOperands().take_back(in_place ? in_place.getInPlaceCount() : 0);
}

mlir::Value in_place_result(mlir::OpOperand& operand) {
  mlir::Operation* op = operand.getOwner();
  const unsigned from_end = op->getNumOperands() - operand.getOperandNumber();
  if (from_end > in_place_operands(op).size()) {
    return nullptr;
  }
  return op->getResult(op->getNumResults() - from_end);
}

int64_t byte_size(mlir::Type tensor_type) {
  const auto type = mlir::cast<mlir::RankedTensorType>(tensor_type);
  return type.getNumElements() * type.getElementTypeBitWidth() / 8;
}

}  // namespace lockstep::dist

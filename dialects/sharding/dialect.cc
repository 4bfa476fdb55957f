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

mlir::LogicalResult verify_collective(mlir::Operation* op, llvm::ArrayRef<uint64_t> dimensions) {
  if (op->getNumOperands() == 0 || op->getNumOperands() != op->getNumResults()) {
    return op->emitOpError("needs operands, and a result for each");
  }
  return mlir::success(llvm::all_of(
      dimensions, [&](uint64_t dimension) { return succeeded(verify_dimension(op, dimension)); }));
}

mlir::RankedTensorType type_of(mlir::Value value) {
  return mlir::cast<mlir::RankedTensorType>(value.getType());
}

bool keeps_element_type(mlir::Operation* op) {
  return op->getNumOperands() > 0 && op->getNumResults() > 0 &&
         type_of(op->getOperand(0)).getElementType() == type_of(op->getResult(0)).getElementType();
}

int64_t reduction_room(mlir::Operation* op, int64_t ranks) {
  int64_t elements = 0;
  for (const mlir::Value part : op->getOperands()) {
    elements += round_up(type_of(part).getNumElements(), ranks);
  }
  return reduction_workspace_bytes(elements,
                                   type_of(op->getOperand(0)).getElementTypeBitWidth() / 8, ranks);
}

// For all shards of the first operand, if they do not travel from where they lie.
int64_t packing_room(mlir::Operation* op, uint64_t dimension, mlir::Value shard) {
  const mlir::Value input = op->getOperand(0);
  if (!is_packed_for_transfer(static_cast<int64_t>(dimension), !is_state(input))) {
    return 0;
  }
  return shard_count(axes_named(op, "axes")) * type_of(shard).getNumElements() *
         type_of(input).getElementTypeBitWidth() / 8;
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

mlir::LogicalResult SliceOp::verify() { return verify_dimension(*this, getDimension()); }
mlir::LogicalResult AllReduceOp::verify() { return verify_collective(*this, {}); }
mlir::LogicalResult ReduceScatterOp::verify() { return verify_collective(*this, getDimension()); }
mlir::LogicalResult AllGatherOp::verify() { return verify_collective(*this, getDimension()); }
mlir::LogicalResult AllToAllOp::verify() {
  return verify_collective(*this, {getDimension(), getSplit()});
}

unsigned AllReduceOp::getInPlaceCount() { return keeps_element_type(*this) ? getNumOperands() : 0; }

// A gradient's shard takes the front of its memory. An activation's would keep all of that alive.
unsigned ReduceScatterOp::getInPlaceCount() {
  return keeps_element_type(*this) && getDimension() == 0 && is_state(getOperand(0))
             ? getNumOperands()
             : 0;
}

int64_t AllReduceOp::getWorkspaceBytes() {
  const int64_t stages = getStages() ? std::ssize(*getStages()) : 1;
  return reduction_room(*this, stages * shard_count(getAxes().getValue()));
}

int64_t ReduceScatterOp::getWorkspaceBytes() {
  return packing_room(*this, getDimension(), getResult(0)) +
         reduction_room(*this, shard_count(getAxes().getValue()));
}

int64_t AllGatherOp::getWorkspaceBytes() {
  return packing_room(*this, getDimension(), getOperand(0));
}

// The pieces that leave, and those that arrive.
int64_t AllToAllOp::getWorkspaceBytes() {
  const int64_t piece = byte_size(getOperand(0).getType()) / shape_of(getOperand(0))[getSplit()] *
                        shape_of(getResult(0))[getSplit()];
  return 2 * shard_count(getAxes().getValue()) * piece;
}

bool is_state(mlir::Value value) { return !type_of(value).getEncoding(); }

llvm::StringRef stream_of(mlir::Operation* op) {
  const auto stream = op->getAttrOfType<mlir::StringAttr>(kStreamName);
  return stream ? stream.getValue() : "";
}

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

mlir::Value first_version(mlir::Value value) {
  while (mlir::Operation* op = value.getDefiningOp()) {
    const llvm::MutableArrayRef<mlir::OpOperand> operands = in_place_operands(op);
    const unsigned from_end =
        op->getNumResults() - mlir::cast<mlir::OpResult>(value).getResultNumber();
    if (from_end > operands.size()) {
      return value;
    }
    value = operands.take_back(from_end).front().get();
  }
  return value;
}

int64_t byte_size(mlir::Type tensor_type) {
  const auto type = mlir::cast<mlir::RankedTensorType>(tensor_type);
  return type.getNumElements() * type.getElementTypeBitWidth() / 8;
}

}  // namespace lockstep::dist

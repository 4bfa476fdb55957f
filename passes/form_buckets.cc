#include "mlir/IR/TypeUtilities.h"

#include "passes/footprint.h"

namespace lockstep {

#define GEN_PASS_DEF_FORMBUCKETSPASS
#include "passes/passes.h.inc"

namespace {

// Collectives may share a bucket if these are the same: their name, attributes and element type.
using Kind = std::tuple<mlir::OperationName, mlir::Attribute, mlir::Type>;

bool may_share_bucket(mlir::Operation* op) {
  const auto dimension = op->getAttrOfType<mlir::IntegerAttr>("dimension");
  // Stages would have to agree on the buckets of a collective that they share.
  return dist::is_collective(op) && !mlir::isa<dist::AllToAllOp>(op) && !op->hasAttr("stages") &&
         dist::is_state(op->getOperand(0)) && (!dimension || dimension.getInt() == 0);
}

int64_t bytes_of(mlir::Operation* op) {
  int64_t bytes = 0;
  for (const auto [operand, result] : llvm::zip(op->getOperandTypes(), op->getResultTypes())) {
    bytes += std::max(dist::byte_size(operand), dist::byte_size(result));
  }
  return bytes;
}

// Makes the two neighbours. A tensor that is ready goes early; otherwise the bucket waits for it.
bool try_to_bring_together(mlir::Operation* bucket, mlir::Operation* op,
                           const mlir::SymbolTable& symbols) {
  if (!bucket->isBeforeInBlock(op)) {
    return false;
  }
  if (try_to_hoist(op, bucket, symbols)) {
    return true;
  }
  auto dependents = dependents_before(bucket, op, symbols);
  if (dependents) {
    dependents->insert(dependents->begin(), bucket);
    move_after(*dependents, op);
  }
  return dependents.has_value();
}

mlir::Operation* join(mlir::Operation* bucket, mlir::Operation* op) {
  mlir::OperationState state(bucket->getLoc(), bucket->getName());
  state.addAttributes(bucket->getAttrDictionary().getValue());
  for (mlir::Operation* part : {bucket, op}) {
    state.addOperands(part->getOperands());
    state.addTypes(part->getResultTypes());
  }
  mlir::Operation* joined = mlir::OpBuilder(bucket).create(state);
  bucket->replaceAllUsesWith(joined->getResults().take_front(bucket->getNumResults()));
  op->replaceAllUsesWith(joined->getResults().take_back(op->getNumResults()));
  bucket->erase();
  op->erase();
  return joined;
}

struct FormBuckets : impl::FormBucketsPassBase<FormBuckets> {
  using FormBucketsPassBase::FormBucketsPassBase;

  void runOnOperation() override {
    for (mlir::ModuleOp stage : ls::stages_of(getOperation())) {
      const mlir::SymbolTable symbols(stage);
      for (auto function : stage.getOps<mlir::func::FuncOp>()) {
        llvm::MapVector<Kind, llvm::SmallVector<mlir::Operation*>> by_kind;
        for (mlir::Operation& op : function.getOps()) {
          if (may_share_bucket(&op)) {
            by_kind[{op.getName(), op.getAttrDictionary(),
                     mlir::getElementTypeOrSelf(op.getOperand(0))}]
                .push_back(&op);
          }
        }
        for (const auto& [kind, ops] : by_kind) {
          form_buckets(ops, symbols);
        }
      }
    }
  }

  void form_buckets(llvm::ArrayRef<mlir::Operation*> ops, const mlir::SymbolTable& symbols) {
    constexpr int64_t kBuckets = 16;
    const int64_t share = llvm::sum_of(llvm::map_range(ops, bytes_of), int64_t{0}) / kBuckets;
    const int64_t full = std::max<int64_t>(least_bytes, std::min<int64_t>(share, most_bytes));
    mlir::Operation* bucket = ops.front();
    for (mlir::Operation* op : ops.drop_front()) {
      const bool joins = bytes_of(bucket) < full && try_to_bring_together(bucket, op, symbols);
      bucket = joins ? join(bucket, op) : op;
    }
  }
};

}  // namespace
}  // namespace lockstep

#include "passes/footprint.h"

namespace lockstep {
namespace {

const void* memory_of(mlir::Value value, const mlir::SymbolTable& symbols) {
  value = dist::first_version(value);
  const ls::GlobalOp global = ls::accessed_global(value.getDefiningOp(), symbols);
  return global ? global.getAsOpaquePointer() : value.getAsOpaquePointer();
}

}  // namespace

Footprint::Footprint(mlir::Operation* op, const mlir::SymbolTable& symbols) {
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    reads_.insert(operand.get().getAsOpaquePointer());
    (dist::in_place_result(operand) ? writes_ : reads_).insert(memory_of(operand.get(), symbols));
  }
  for (const mlir::Value result : op->getResults()) {
    writes_.insert(result.getAsOpaquePointer());
  }
  if (const ls::GlobalOp global = ls::accessed_global(op, symbols)) {
    (mlir::isa<ls::LoadOp>(op) ? reads_ : writes_).insert(global.getAsOpaquePointer());
  }
  // Writers only ever set their words, so they may pass each other, as readers do.
  if (auto writer = mlir::dyn_cast<ls::WeightGradientOpInterface>(op);
      writer && writer.getFaultsAttr()) {
    reads_.insert(symbols.lookup(writer.getFaultsAttr().getAttr()));
  }
  // Other stages expect these in their order.
  if (op->hasAttr("stages")) {
    writes_.insert(op->getBlock());
  }
}

void Footprint::add(const Footprint& other) {
  reads_.insert(other.reads_.begin(), other.reads_.end());
  writes_.insert(other.writes_.begin(), other.writes_.end());
}

bool Footprint::conflicts_with(const Footprint& other) const {
  const auto is_written = [&](const void* key) { return writes_.contains(key); };
  const auto is_used = [&](const void* key) { return is_written(key) || reads_.contains(key); };
  return llvm::any_of(other.reads_, is_written) || llvm::any_of(other.writes_, is_used);
}

bool try_to_hoist(mlir::Operation* op, mlir::Operation* earlier, const mlir::SymbolTable& symbols) {
  Footprint moving(op, symbols);
  llvm::SmallVector<mlir::Operation*> ops = {op};
  for (mlir::Operation* other = op; other != earlier;) {
    other = other->getPrevNode();
    if (const Footprint footprint(other, symbols); moving.conflicts_with(footprint)) {
      if (other == earlier || !mlir::isa<ls::LoadOp>(other)) {
        return false;
      }
      moving.add(footprint);
      ops.push_back(other);
    }
  }
  for (mlir::Operation* moved : llvm::reverse(ops)) {
    moved->moveBefore(earlier);
  }
  return true;
}

std::optional<llvm::SmallVector<mlir::Operation*>> dependents_before(
    mlir::Operation* op, mlir::Operation* later, const mlir::SymbolTable& symbols) {
  Footprint moving(op, symbols);
  llvm::SmallVector<mlir::Operation*> ops;
  for (mlir::Operation* other = op; other != later;) {
    other = other->getNextNode();
    if (const Footprint footprint(other, symbols); moving.conflicts_with(footprint)) {
      if (other == later) {
        return std::nullopt;
      }
      moving.add(footprint);
      ops.push_back(other);
    }
  }
  return ops;
}

void move_after(llvm::ArrayRef<mlir::Operation*> ops, mlir::Operation* place) {
  for (mlir::Operation* op : llvm::reverse(ops)) {
    op->moveAfter(place);
  }
}

}  // namespace lockstep

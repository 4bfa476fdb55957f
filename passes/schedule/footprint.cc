#include "passes/schedule/footprint.h"

namespace lockstep {

Footprints::Footprints(mlir::Block& block, const mlir::SymbolTable& symbols) : symbols_(symbols) {
  for (mlir::Operation& op : block) {
    const ls::GlobalOp global = ls::accessed_global(&op, symbols);
    for (const mlir::Value result : op.getResults()) {
      memories_[result] = global ? global.getAsOpaquePointer() : result.getAsOpaquePointer();
    }
    for (mlir::OpOperand& operand : dist::in_place_operands(&op)) {
      memories_[dist::in_place_result(operand)] = memories_.lookup(operand.get());
    }
  }
}

Footprint Footprints::of(mlir::Operation* op) const {
  Footprint footprint;
  auto& [reads, writes] = footprint;
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    reads.insert(operand.get().getAsOpaquePointer());
    (dist::in_place_result(operand) ? writes : reads).insert(memories_.lookup(operand.get()));
  }
  for (const mlir::Value result : op->getResults()) {
    writes.insert(result.getAsOpaquePointer());
  }
  if (const ls::GlobalOp global = ls::accessed_global(op, symbols_)) {
    (mlir::isa<ls::LoadOp>(op) ? reads : writes).insert(global.getAsOpaquePointer());
  }
  // Writers only ever set their words, so they may pass each other, as readers do.
  if (auto writer = mlir::dyn_cast<ls::WeightGradientOpInterface>(op);
      writer && writer.getFaultsAttr()) {
    reads.insert(symbols_.lookup(writer.getFaultsAttr().getAttr()));
  }
  // Other stages expect these in their order.
  if (op->hasAttr("stages")) {
    writes.insert(op->getBlock());
  }
  return footprint;
}

void Footprint::add(const Footprint& other) {
  reads.insert(other.reads.begin(), other.reads.end());
  writes.insert(other.writes.begin(), other.writes.end());
}

bool Footprint::conflicts_with(const Footprint& other) const {
  const auto is_written = [&](const void* key) { return writes.contains(key); };
  const auto is_used = [&](const void* key) { return is_written(key) || reads.contains(key); };
  return llvm::any_of(other.reads, is_written) || llvm::any_of(other.writes, is_used);
}

void FootprintHistory::add(const Footprint& footprint, int64_t number) {
  for (const void* key : footprint.reads) {
    last_use_[key] = number;
  }
  for (const void* key : footprint.writes) {
    last_use_[key] = last_write_[key] = number;
  }
}

int64_t FootprintHistory::last_conflict_with(const Footprint& footprint) const {
  int64_t last = 0;
  for (const void* key : footprint.reads) {
    last = std::max(last, last_write_.lookup(key));
  }
  for (const void* key : footprint.writes) {
    last = std::max(last, last_use_.lookup(key));
  }
  return last;
}

bool try_to_hoist(mlir::Operation* op, mlir::Operation* earlier, const Footprints& footprints) {
  Footprint moving = footprints.of(op);
  llvm::SmallVector<mlir::Operation*> ops = {op};
  for (mlir::Operation* other = op; other != earlier;) {
    other = other->getPrevNode();
    if (const Footprint footprint = footprints.of(other); moving.conflicts_with(footprint)) {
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

std::optional<llvm::SmallVector<mlir::Operation*>> dependents_before(mlir::Operation* op,
                                                                     mlir::Operation* later,
                                                                     const Footprints& footprints) {
  Footprint moving = footprints.of(op);
  llvm::SmallVector<mlir::Operation*> ops;
  for (mlir::Operation* other = op; other != later;) {
    other = other->getNextNode();
    if (const Footprint footprint = footprints.of(other); moving.conflicts_with(footprint)) {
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

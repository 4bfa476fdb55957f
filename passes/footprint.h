// What ops read and write, for passes that reorder them.
#pragma once

#include "passes/passes.h"

namespace lockstep {

// The values and the memory of one op or of several. A global, its loads and their versions that
// are made in place are one piece of memory.
class Footprint {
 public:
  Footprint(mlir::Operation* op, const mlir::SymbolTable& symbols);

  void add(const Footprint& other);
  // Whether the two must stay in their order.
  bool conflicts_with(const Footprint& other) const;

 private:
  llvm::SmallDenseSet<const void*, 8> reads_;
  llvm::SmallDenseSet<const void*, 8> writes_;
};

// Moves `op` to just before `earlier`, if it needs nothing from there on but loads, which go along.
bool try_to_hoist(mlir::Operation* op, mlir::Operation* earlier, const mlir::SymbolTable& symbols);

// The ops between `op` and `later` that must follow `op`, in order. Nothing if `later` must too.
std::optional<llvm::SmallVector<mlir::Operation*>> dependents_before(
    mlir::Operation* op, mlir::Operation* later, const mlir::SymbolTable& symbols);

// Keeps their order.
void move_after(llvm::ArrayRef<mlir::Operation*> ops, mlir::Operation* place);

}  // namespace lockstep

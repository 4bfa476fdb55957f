// What ops read and write, for passes that reorder them.
#pragma once

#include "passes/passes.h"

namespace lockstep {

// The values and the memory of one op or of several. A global, its loads and their versions that
// are made in place are one piece of memory.
struct Footprint {
  using Keys = llvm::SmallDenseSet<const void*, 8>;

  void add(const Footprint& other);
  // Whether the two must stay in their order.
  bool conflicts_with(const Footprint& other) const;

  Keys reads;
  Keys writes;
};

// The footprints of a block's ops. It stays valid while they move, but not once one is replaced.
class Footprints {
 public:
  Footprints(mlir::Block& block, const mlir::SymbolTable& symbols);

  Footprint of(mlir::Operation* op) const;

 private:
  const mlir::SymbolTable& symbols_;
  llvm::DenseMap<mlir::Value, const void*> memories_;
};

// Footprints with ascending numbers, among which one look finds the last that conflicts.
class FootprintHistory {
 public:
  void add(const Footprint& footprint, int64_t number);
  // Zero if none does.
  int64_t last_conflict_with(const Footprint& footprint) const;

 private:
  llvm::DenseMap<const void*, int64_t> last_use_;
  llvm::DenseMap<const void*, int64_t> last_write_;
};

// Moves `op` to just before `earlier`, if it needs nothing from there on but loads, which go along.
bool try_to_hoist(mlir::Operation* op, mlir::Operation* earlier, const Footprints& footprints);

// The ops between `op` and `later` that must follow `op`, in order. Nothing if `later` must too.
std::optional<llvm::SmallVector<mlir::Operation*>> dependents_before(mlir::Operation* op,
                                                                     mlir::Operation* later,
                                                                     const Footprints& footprints);

// Keeps their order.
void move_after(llvm::ArrayRef<mlir::Operation*> ops, mlir::Operation* place);

}  // namespace lockstep

// Tensors are values, but the runtime updates them in place and reads globals where they lie. This
// pass adds the copies that make the two agree. A well-sharded step needs none.
#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_INSERTCOPIESPASS
#include "passes/passes.h.inc"

namespace {

// Operands that one op overwrites, although it or a later op reads them too.
void copy_overwritten_operands(mlir::Operation* op) {
  for (mlir::OpOperand& operand : dist::in_place_operands(op)) {
    const auto still_reads = [&](mlir::OpOperand& use) {
      return &use != &operand && !use.getOwner()->isBeforeInBlock(op);
    };
    if (llvm::any_of(operand.get().getUses(), still_reads)) {
      mlir::OpBuilder builder(op);
      operand.set(
          ls::CopyOp::create(builder, op->getLoc(), operand.get().getType(), operand.get()));
    }
  }
}

// A loaded value, with all the versions of it that in-place ops make.
struct Residence {
  mlir::Operation* last_use;
  bool is_modified = false;

  explicit Residence(mlir::Operation* load) : last_use(load) {
    for (mlir::Value version = load->getResult(0); version;) {
      mlir::Value next;
      for (mlir::OpOperand& use : version.getUses()) {
        last_use = last_use->isBeforeInBlock(use.getOwner()) ? use.getOwner() : last_use;
        next = next ? next : dist::in_place_result(use);
      }
      is_modified |= next != nullptr;
      version = next;
    }
  }
};

// `accesses` are one function's loads, stores and clears of one global, in order.
bool can_stay_in_global(llvm::ArrayRef<mlir::Operation*> accesses, size_t load) {
  const Residence residence(accesses[load]);
  const auto is_write = [](mlir::Operation* op) { return !mlir::isa<ls::LoadOp>(op); };
  const llvm::ArrayRef<mlir::Operation*> later = accesses.drop_front(load + 1);
  for (mlir::Operation* access : later) {
    if (access->isBeforeInBlock(residence.last_use) &&
        (is_write(access) || Residence(access).is_modified)) {
      return false;
    }
  }
  // Modifying it in place destroys the global's value, so that must be replaced before it is read.
  return !residence.is_modified ||
         (!later.empty() && mlir::isa<ls::StoreOp, ls::ClearOp>(later.front()));
}

void copy_endangered_loads(mlir::func::FuncOp function, const mlir::SymbolTable& symbols) {
  llvm::MapVector<mlir::Operation*, llvm::SmallVector<mlir::Operation*>> by_global;
  for (mlir::Operation& op : function.getOps()) {
    if (const ls::GlobalOp global = ls::accessed_global(&op, symbols)) {
      by_global[global].push_back(&op);
    }
  }
  for (const auto& [global, accesses] : by_global) {
    for (const auto [index, access] : llvm::enumerate(accesses)) {
      auto load = mlir::dyn_cast<ls::LoadOp>(access);
      if (load && !can_stay_in_global(accesses, index)) {
        mlir::OpBuilder builder(load->getBlock(), std::next(load->getIterator()));
        auto copy = ls::CopyOp::create(builder, load.getLoc(), load.getType(), load);
        load.getResult().replaceAllUsesExcept(copy, copy);
      }
    }
  }
}

struct InsertCopies : impl::InsertCopiesPassBase<InsertCopies> {
  void runOnOperation() override {
    for (mlir::ModuleOp stage : ls::stages_of(getOperation())) {
      llvm::for_each(step_ops(stage), copy_overwritten_operands);
      const mlir::SymbolTable symbols(stage);
      for (auto function : stage.getOps<mlir::func::FuncOp>()) {
        copy_endangered_loads(function, symbols);
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

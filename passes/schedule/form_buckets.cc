#include <deque>
#include <map>

#include "mlir/IR/TypeUtilities.h"

#include "passes/schedule/footprint.h"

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

// Grows as it is shown the ops that follow its first collective, in order. A collective whose
// tensor is ready goes early, to the bucket's place. Otherwise the bucket waits for it, and so do
// the ops that depend on the bucket.
class Bucket {
 public:
  Bucket(mlir::Operation* first, Footprint footprint)
      : members_({first}), place_(first), bytes_(bytes_of(first)), waiting_(std::move(footprint)) {}

  int64_t bytes() const { return bytes_; }

  // An op that is not to join.
  void pass(mlir::Operation* op, const Footprint& footprint) {
    if (waiting_.conflicts_with(footprint)) {
      waiting_.add(footprint);
      dependents_.push_back(op);
    } else if (mlir::isa<ls::LoadOp>(op)) {
      passed_.load_numbers[op] = ++passed_.loads;
      passed_.loads_by_global[*footprint.reads.begin()].push_back(op);
    } else {
      passed_.work.add(footprint);
    }
  }

  // False if the collective depends on the bucket.
  bool try_to_add(mlir::Operation* op, const Footprint& footprint) {
    if (waiting_.conflicts_with(footprint)) {
      return false;
    }
    if (passed_.work.conflicts_with(footprint)) {
      place_ = op;
      overtaken_ = dependents_.size();
      passed_ = Passed();
    } else {
      hoist_loads(op, footprint);
    }
    members_.push_back(op);
    bytes_ += bytes_of(op);
    waiting_.add(footprint);
    return true;
  }

  // Replaces the members by one collective.
  void join() const {
    if (members_.size() == 1) {
      return;
    }
    move_after(llvm::ArrayRef(dependents_).take_front(overtaken_), place_);
    mlir::OperationState state(members_.front()->getLoc(), place_->getName());
    state.addAttributes(place_->getAttrDictionary().getValue());
    for (mlir::Operation* member : members_) {
      state.addOperands(member->getOperands());
      state.addTypes(member->getResultTypes());
    }
    mlir::ResultRange results = mlir::OpBuilder(place_).create(state)->getResults();
    for (mlir::Operation* member : members_) {
      member->replaceAllUsesWith(results.take_front(member->getNumResults()));
      results = results.drop_front(member->getNumResults());
      member->erase();
    }
  }

 private:
  // The ops after the bucket's place that do not depend on it.
  struct Passed {
    Footprint work;  // All but the loads, which can go early too.
    llvm::DenseMap<mlir::Operation*, int64_t> load_numbers;
    llvm::DenseMap<const void*, llvm::SmallVector<mlir::Operation*, 1>> loads_by_global;
    int64_t loads = 0;
  };

  // The loads of its operands, and those of the globals that it overwrites, stay before it.
  void hoist_loads(mlir::Operation* op, const Footprint& footprint) {
    std::map<int64_t, mlir::Operation*> loads;
    const auto take = [&](mlir::Operation* load) {
      if (const int64_t number = passed_.load_numbers.lookup(load); number > 0) {
        passed_.load_numbers.erase(load);
        loads[number] = load;
      }
    };
    for (const mlir::Value operand : op->getOperands()) {
      take(operand.getDefiningOp());
    }
    for (const void* memory : footprint.writes) {
      llvm::for_each(passed_.loads_by_global.lookup(memory), take);
    }
    for (const auto [number, load] : loads) {
      load->moveBefore(place_);
    }
  }

  llvm::SmallVector<mlir::Operation*> members_;
  mlir::Operation* place_;
  int64_t bytes_;
  llvm::SmallVector<mlir::Operation*> dependents_;
  size_t overtaken_ = 0;  // The dependents that lie before the place.
  Footprint waiting_;     // Of the members and the dependents.
  Passed passed_;
};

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
    mlir::Block& block = *ops.front()->getBlock();
    const Footprints footprints(block, symbols);
    llvm::DenseSet<mlir::Operation*> left(ops.begin(), ops.end());
    std::deque<Bucket> buckets;
    for (mlir::Operation* op = &block.front(); !left.empty(); op = op->getNextNode()) {
      const bool has_room = !buckets.empty() && buckets.back().bytes() < full;
      if (left.erase(op)) {
        if (!has_room || !buckets.back().try_to_add(op, footprints.of(op))) {
          buckets.emplace_back(op, footprints.of(op));
        }
      } else if (has_room) {
        buckets.back().pass(op, footprints.of(op));
      }
    }
    llvm::for_each(buckets, std::mem_fn(&Bucket::join));
  }
};

}  // namespace
}  // namespace lockstep

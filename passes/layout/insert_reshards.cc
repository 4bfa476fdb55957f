// Visits the ops in order. Behind the current op, each value's recorded sharding is the one that it
// really has, and every operand has the sharding that its op needs. Ahead of it, recorded shardings
// are only propagation's wishes.
#include "passes/layout/reshard_remarks.h"
#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_INSERTRESHARDSPASS
#include "passes/passes.h.inc"

namespace {

using dist::Sharding;

// A partial sum goes straight to the split that its users wish for, if that only scatters it.
Sharding reduced_form(Sharding partial, const Sharding& wish) {
  for (auto [dimension, wished] : llvm::zip(partial.dimensions, wish.dimensions)) {
    if (dist::strip_prefix(wished.axes, dimension.axes) == partial.unreduced) {
      dimension = wished;
    }
  }
  partial.unreduced.clear();
  return partial;
}

bool has_tree_sum(const dist::FactorRule& rule) {
  return llvm::is_contained(llvm::map_range(rule.factors(), std::mem_fn(&dist::Factor::sum)),
                            dist::Sum::kTree);
}

int64_t context_shards(const Sharding& sharding) {
  int64_t shards = 1;
  for (const dist::DimensionSharding& dimension : sharding.dimensions) {
    shards *= dist::shard_count(dist::only(dimension.axes, step_names::kContextAxis));
  }
  return shards;
}

class ReshardInserter {
 public:
  ReshardInserter(mlir::ModuleOp module, bool wide_partials)
      : symbols_(module), wide_partials_(wide_partials) {}

  mlir::LogicalResult visit(mlir::Operation* op) {
    ls::GlobalOp global = ls::accessed_global(op, symbols_);
    if (mlir::isa<ls::LoadOp>(op)) {
      dist::set_shardings(op, global.getSharding());
    } else if (mlir::isa<ls::StoreOp, ls::AddToOp>(op)) {
      require(op->getOpOperand(0), global.getSharding());
    } else if (auto constraint = mlir::dyn_cast<dist::ConstrainOp>(op)) {
      remark_on_conflict(constraint);
      require(constraint.getInputMutable(), dist::sharding_of(constraint));
      constraint.replaceAllUsesWith(constraint.getInput());
      constraint.erase();
    } else if (auto ruled = mlir::dyn_cast<dist::FactorRuleOpInterface>(op)) {
      return split(op, ruled.getFactorRule());
    } else if (auto section = mlir::dyn_cast<ls::SectionOp>(op)) {
      if (section.getBackward() && !std::exchange(is_in_backward_, true)) {
        forget_gathered_blocks();
      }
    } else if (op->getNumOperands() > 0) {
      return op->emitOpError("has no factor rule, so it cannot be sharded");
    }
    return mlir::success();
  }

 private:
  // The backward pass gathers them again, as keeping them would undo the split of the row.
  void forget_gathered_blocks() {
    for (auto& [value, made] : reshards_) {
      llvm::erase_if(made, [](dist::ReshardOp reshard) {
        return context_shards(reshard.getTarget().getValue()) <
               context_shards(reshard.getSource().getValue());
      });
    }
  }

  mlir::LogicalResult split(mlir::Operation* op, const dist::FactorRule& rule) {
    if (failed(check_order_is_fixed(op, rule))) {
      return mlir::failure();
    }
    llvm::SmallVector<Sharding> given;
    for (size_t index = 0; index < rule.tensors().size(); ++index) {
      given.push_back(dist::sharding_of(dist::tensor_at(op, index)));
    }
    // An accumulator stays a partial sum, so that it is reduced once a step.
    const size_t last_operand = op->getNumOperands() - 1;
    const dist::AxisList accumulated =
        dist::in_place_operands(op).empty() ? dist::AxisList() : given[last_operand].unreduced;
    FactorSharding split(op, rule,
                         llvm::to_vector_of<const Sharding*>(llvm::make_pointer_range(given)),
                         accumulated);
    split.trade_blocks();
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      Sharding needed = split.sharding_of_tensor(operand.getOperandNumber());
      needed.unreduced = dist::in_place_result(operand) ? accumulated : dist::AxisList();
      remark_on_conflict(operand, rule, split);
      require(operand, needed);
    }
    dist::set_axes_named(op, dist::kGrainAxesName, split.axes_where(&dist::Factor::is_grained));
    dist::set_axes_named(op, dist::kIndexAxesName, split.axes_where(&dist::Factor::is_indexed));
    dist::set_axes_named(op, dist::kPeerAxesName, split.axes_of(dist::Special::kTravel));
    shard_results(op, split, accumulated, wide_partials_ && has_tree_sum(rule));
    if (accumulated.empty()) {
      return mlir::success();
    }
    return count_terms_once(op, dist::subtract(accumulated, split.summed_axes(last_operand)));
  }

  void shard_results(mlir::Operation* op, const FactorSharding& split,
                     const dist::AxisList& accumulated, bool widens_partials) {
    const size_t fresh = op->getNumResults() - dist::in_place_operands(op).size();
    llvm::SmallVector<Sharding> results;
    for (size_t result = 0; result < op->getNumResults(); ++result) {
      const size_t index = op->getNumOperands() + result;
      results.push_back(split.sharding_of_tensor(index));
      results.back().unreduced = result < fresh ? split.summed_axes(index) : accumulated;
    }
    const auto wishes = llvm::map_to_vector(op->getResults(), dist::sharding_of);
    dist::set_shardings(op, results);
    for (auto [result, sharding, wish] :
         llvm::zip(op->getResults().take_front(fresh), results, wishes)) {
      if (sharding.unreduced.empty()) {
        continue;
      }
      mlir::OpBuilder builder(op->getBlock(), std::next(op->getIterator()));
      dist::ReshardOp reshard =
          create_reshard(builder, op->getLoc(), result, reduced_form(sharding, wish));
      result.replaceAllUsesExcept(reshard, reshard);
      if (widens_partials) {
        result.setType(ls::with_element(result.getType(), builder.getF32Type()));
      }
    }
  }

  // Along `replicas`, every rank would add the same terms to its part of the sum.
  static mlir::LogicalResult count_terms_once(mlir::Operation* op, const dist::AxisList& replicas) {
    if (!replicas.empty() && op->getNumResults() > 1) {
      return op->emitOpError("adds replicated terms to a partial sum, but cannot be skipped");
    }
    dist::set_axes_named(op, dist::kFirstOfName, replicas);
    return mlir::success();
  }

  void require(mlir::OpOperand& operand, const Sharding& needed) {
    const mlir::Value value = operand.get();
    if (dist::sharding_of(value).same_layout(needed)) {
      return;
    }
    llvm::SmallVector<dist::ReshardOp>& made = reshards_[value];
    auto* found = llvm::find_if(made, [&](dist::ReshardOp reshard) {
      return reshard.getTarget().getValue().same_layout(needed);
    });
    if (found == made.end()) {
      mlir::OpBuilder builder(operand.getOwner());
      found =
          &made.emplace_back(create_reshard(builder, operand.getOwner()->getLoc(), value, needed));
    }
    operand.set(*found);
  }

  static dist::ReshardOp create_reshard(mlir::OpBuilder& builder, mlir::Location location,
                                        mlir::Value value, const Sharding& target) {
    mlir::MLIRContext* context = builder.getContext();
    return dist::ReshardOp::create(builder, location, value.getType(), value,
                                   dist::ShardingAttr::get(context, dist::sharding_of(value)),
                                   dist::ShardingAttr::get(context, target));
  }

  const mlir::SymbolTable symbols_;
  const bool wide_partials_;
  bool is_in_backward_ = false;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<dist::ReshardOp>> reshards_;
};

struct InsertReshards : impl::InsertReshardsPassBase<InsertReshards> {
  using InsertReshardsPassBase::InsertReshardsPassBase;

  void runOnOperation() override {
    ReshardInserter inserter(getOperation(), wide_partials);
    for (mlir::Operation* op : step_ops(getOperation())) {
      if (failed(inserter.visit(op))) {
        signalPassFailure();
        return;
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

#include <numeric>

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_SHARDSTATEPASS
#include "passes/passes.h.inc"

namespace {

using dist::Sharding;

mlir::Value constrain(mlir::ImplicitLocOpBuilder& builder, mlir::Value value,
                      const Sharding& sharding) {
  auto constraint = dist::ConstrainOp::create(
      builder, value.getType(), value, dist::ShardingAttr::get(builder.getContext(), sharding));
  dist::set_shardings(constraint, sharding);
  return constraint;
}

class StateSharder {
 public:
  StateSharder(mlir::ModuleOp module, dist::Axis of_data, int64_t level)
      : module_(module),
        symbols_(module),
        mesh_(dist::axes_named(module, dist::kMeshName)),
        of_data_(of_data),
        level_(level) {}

  void run() {
    const auto globals = module_.getOps<ls::GlobalOp>();
    has_rounded_copies_ = llvm::any_of(
        globals, [](ls::GlobalOp global) { return global.getRole() == ls::Role::Rounded; });
    for (auto function : module_.getOps<mlir::func::FuncOp>()) {
      const bool is_update = function.getName() == step_names::kUpdate;
      for (const ls::LoadOp load : llvm::to_vector(function.getOps<ls::LoadOp>())) {
        is_update ? visit_in_update(load) : visit_in_passes(load);
      }
    }
    for (ls::GlobalOp global : globals) {
      if (is_sharded(global)) {
        global.setSharding(sharded(global.getSharding()));
      }
    }
  }

 private:
  bool is_sharded(ls::GlobalOp global) const {
    switch (global.getRole()) {
      case ls::Role::FirstMoment:
      case ls::Role::SecondMoment:
        return true;
      case ls::Role::Gradient:
        return level_ >= 2;
      case ls::Role::Parameter:
        return level_ >= 3 || has_rounded_copies_;
      case ls::Role::Rounded:
      case ls::Role::Reference:
      case ls::Role::Frozen:
        return level_ >= 3;
      default:
        return false;
    }
  }

  // Context ranks come first: they are nearer each other, and the first step moves the most.
  // Experts are already split by some data ranks, and get what those leave.
  dist::AxisList axes_for(const dist::AxisList& rows) const {
    const int64_t peers = dist::shard_count(dist::only(rows, step_names::kDataAxis));
    return dist::concatenate(
        dist::only(mesh_, step_names::kContextAxis),
        {{of_data_.name, of_data_.size / std::gcd(of_data_.size, peers), peers}});
  }

  Sharding sharded(Sharding sharding) const {
    dist::DimensionSharding& rows = sharding.dimensions.front();
    const dist::AxisList axes = axes_for(rows.axes);
    rows = {dist::concatenate(rows.axes, axes), false,
            mlir::StringAttr::get(of_data_.name.getContext(), "sharding")};
    sharding.unreduced = dist::subtract(sharding.unreduced, axes);
    return sharding;
  }

  // The update works on shards, whatever the globals hold.
  void visit_in_update(ls::LoadOp load) {
    ls::GlobalOp global = ls::accessed_global(load, symbols_);
    Sharding sharding = global.getSharding();
    if (global.getRole() == ls::Role::Gradient || global.getRole() == ls::Role::Parameter) {
      sharding.unreduced.clear();
      mlir::ImplicitLocOpBuilder builder(load.getLoc(), load->getNextNode());
      const mlir::Value shard = constrain(builder, load, sharded(sharding));
      load.getResult().replaceAllUsesExcept(shard, shard.getDefiningOp());
    } else if (llvm::any_of(load->getUsers(), llvm::IsaPred<ls::AccumulateSquaresOp>)) {
      for (const dist::Axis& axis : axes_for({})) {
        if (!dist::contains(sharding.unreduced, {axis})) {
          sharding.unreduced.insert(sharding.unreduced.begin(), axis);
        }
      }
      global.setSharding(sharding);
    }
  }

  void visit_in_passes(ls::LoadOp load) {
    ls::GlobalOp global = ls::accessed_global(load, symbols_);
    if (!is_sharded(global)) {
      return;
    }
    if (global.getRole() == ls::Role::Gradient) {
      scatter_each_contribution(load, global);
      return;
    }
    // Each use gathers the weight anew, so that it is not kept from one pass to the other.
    for (mlir::OpOperand& use : llvm::make_early_inc_range(load->getUses())) {
      mlir::ImplicitLocOpBuilder builder(use.getOwner()->getLoc(), use.getOwner());
      use.set(constrain(builder, ls::load(builder, global), global.getSharding()));
    }
    load.erase();
  }

  void scatter_each_contribution(ls::LoadOp load, ls::GlobalOp gradient) {
    mlir::ImplicitLocOpBuilder builder(load.getLoc(), load);
    const mlir::Value sum = dist::in_place_result(*load->use_begin());
    auto zeros = ls::ZerosOp::create(builder, load.getType());
    dist::set_shardings(zeros, gradient.getSharding());
    load->replaceAllUsesWith(zeros);
    load.erase();
    mlir::Operation* store = *sum.user_begin();
    builder.setInsertionPoint(store);
    ls::AddToOp::create(builder, constrain(builder, sum, sharded(gradient.getSharding())),
                        gradient.getSymName());
    store->erase();
  }

  mlir::ModuleOp module_;
  const mlir::SymbolTable symbols_;
  const dist::AxisList mesh_;
  const dist::Axis of_data_;
  const int64_t level_;
  bool has_rounded_copies_ = false;
};

struct ShardState : impl::ShardStatePassBase<ShardState> {
  using ShardStatePassBase::ShardStatePassBase;

  void runOnOperation() override {
    const dist::Axis axis = {mlir::StringAttr::get(&getContext(), step_names::kDataAxis), degree};
    const dist::AxisList mesh = dist::axes_named(getOperation(), dist::kMeshName);
    if (degree == 1 ? dist::only(mesh, step_names::kContextAxis).empty()
                    : degree < 1 || !dist::contains(mesh, {axis})) {
      mlir::emitError(getOperation().getLoc())
          << "the degree must be at least 2, and divide the mesh's data axis, unless context ranks "
             "share the state alone";
      signalPassFailure();
      return;
    }
    StateSharder(getOperation(), axis, level).run();
  }
};

}  // namespace
}  // namespace lockstep

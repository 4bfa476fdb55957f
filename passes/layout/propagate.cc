// State: a sharding for each tensor node. An open dimension only ever gains axes, at its fast end,
// and no axis appears twice in a tensor. So the sweeps end, and annotations are never overruled.
#include "passes/layout/factor_sharding.h"
#include "passes/tensor_nodes.h"

namespace lockstep {

#define GEN_PASS_DEF_PROPAGATEPASS
#include "passes/passes.h.inc"

namespace {

// Returns whether `sharding` changed.
bool extend(dist::Sharding& sharding, const dist::Sharding& wanted) {
  bool changed = false;
  for (auto [dimension, offered] : llvm::zip(sharding.dimensions, wanted.dimensions)) {
    const std::optional<dist::AxisList> added = dist::strip_prefix(offered.axes, dimension.axes);
    const auto uses_added = [&](const dist::DimensionSharding& other) {
      return dist::overlap(other.axes, *added);
    };
    if (dimension.is_open && added && !added->empty() &&
        llvm::none_of(sharding.dimensions, uses_added)) {
      dimension = {offered.axes, true, offered.cause};
      changed = true;
    }
  }
  return changed;
}

class Propagator {
 public:
  explicit Propagator(mlir::ModuleOp module)
      : module_(module),
        mesh_(dist::axes_named(module, dist::kMeshName)),
        symbols_(module),
        nodes_(module, symbols_) {
    for (int node = 0; node < nodes_.count(); ++node) {
      shardings_.push_back(dist::Sharding::open(nodes_.shape(node).size()));
    }
  }

  mlir::LogicalResult run() {
    if (failed(read_globals()) || failed(read_ops())) {
      return mlir::failure();
    }
    for (bool changed = true; changed;) {
      changed = false;
      for (const RuledOp& op : llvm::concat<const RuledOp>(ops_, llvm::reverse(ops_))) {
        changed |= visit(op);
      }
    }
    for (dist::Sharding& sharding : shardings_) {
      for (dist::DimensionSharding& dimension : sharding.dimensions) {
        dimension.is_open = false;
      }
    }
    write_back();
    return mlir::success();
  }

 private:
  struct RuledOp {
    mlir::Operation* op;
    dist::FactorRule rule;
  };

  mlir::LogicalResult annotate(mlir::Operation* op, int node, mlir::Type type,
                               dist::Sharding sharding) {
    for (auto [index, dimension, size] : llvm::enumerate(sharding.dimensions, nodes_.shape(node))) {
      if (!dist::contains(mesh_, dimension.axes)) {
        return mlir::emitError(op->getLoc())
               << "this annotation uses " << dist::AxesAttr::get(op->getContext(), dimension.axes)
               << ", but the mesh is " << dist::AxesAttr::get(op->getContext(), mesh_);
      }
      const dist::AxisSplit split = dist::split_axes(dimension.axes, size);
      if (!split.minor.empty() && !dist::is_ragged(type, index)) {
        mlir::emitRemark(op->getLoc())
            << "a dimension of " << size << " does not split " << dist::shard_count(dimension.axes)
            << " ways, so it has " << dist::shard_count(split.major) << " shard(s)";
        dimension.axes = split.major;
      }
    }
    shardings_[node] = std::move(sharding);
    return mlir::success();
  }

  // The trainer sees inputs and outputs, so only weights are left to propagation.
  mlir::LogicalResult read_globals() {
    for (ls::GlobalOp global : module_.getOps<ls::GlobalOp>()) {
      const bool is_open = ls::is_weight(global.getRole()) && !global->hasAttr(dist::kShardingName);
      if (!global.getFollows() && !is_open &&
          failed(annotate(global, nodes_.of(global), global.getType(), global.getSharding()))) {
        return mlir::failure();
      }
    }
    return mlir::success();
  }

  mlir::LogicalResult read_ops() {
    for (mlir::Operation* op : step_ops(module_)) {
      if (auto ruled = mlir::dyn_cast<dist::FactorRuleOpInterface>(op)) {
        ops_.push_back({op, ruled.getFactorRule()});
        if (failed(check_order_is_fixed(op, ops_.back().rule))) {
          return mlir::failure();
        }
      }
      auto constraint = mlir::dyn_cast<dist::ConstrainOp>(op);
      if (constraint && failed(annotate(op, nodes_.of(constraint), constraint.getType(),
                                        constraint.getSharding().getValue()))) {
        return mlir::failure();
      }
    }
    return mlir::success();
  }

  dist::Sharding& sharding_at(mlir::Operation* op, size_t index) {
    return shardings_[nodes_.of(dist::tensor_at(op, index))];
  }

  FactorSharding split_of(const RuledOp& ruled) {
    llvm::SmallVector<const dist::Sharding*> tensors;
    for (size_t index = 0; index < ruled.rule.tensors().size(); ++index) {
      tensors.push_back(&sharding_at(ruled.op, index));
    }
    return {ruled.op, ruled.rule, tensors, mesh_};
  }

  bool visit(const RuledOp& ruled) {
    const FactorSharding split = split_of(ruled);
    bool changed = false;
    for (size_t index = 0; index < ruled.rule.tensors().size(); ++index) {
      changed |= extend(sharding_at(ruled.op, index), split.sharding_of_tensor(index));
    }
    return changed;
  }

  // For each accumulator, the axes along which its ranks add different terms.
  llvm::DenseMap<mlir::Operation*, dist::AxisList> find_summed_axes() {
    llvm::DenseMap<mlir::Operation*, dist::AxisList> summed;
    // The sum of squares has a version for each weight, which is too far to walk back each time.
    llvm::DenseMap<mlir::Value, ls::GlobalOp> roots;
    for (const RuledOp& ruled : ops_) {
      for (mlir::OpOperand& operand : dist::in_place_operands(ruled.op)) {
        const ls::GlobalOp root = roots.contains(operand.get())
                                      ? roots.at(operand.get())
                                      : ls::root_global(operand.get(), symbols_);
        roots[dist::in_place_result(operand)] = root;
        llvm::append_range(summed[root], split_of(ruled).summed_axes(operand.getOperandNumber()));
      }
      auto writer = mlir::dyn_cast<ls::WeightGradientOpInterface>(ruled.op);
      if (writer && writer.getFaultsAttr()) {
        summed[symbols_.lookup(writer.getFaultsAttr().getAttr())] = mesh_;
      }
    }
    // Such an op cannot be left out on the ranks that would add the same terms again.
    for (const RuledOp& ruled : ops_) {
      if (mlir::isa<ls::WeightGradientOpInterface>(ruled.op) && ruled.op->getNumResults() > 1) {
        llvm::erase_if(summed[ls::root_global(ruled.op->getOperands().back(), symbols_)],
                       [](const dist::Axis& axis) { return axis.name == step_names::kTensorAxis; });
      }
    }
    return summed;
  }

  void write_back() {
    const auto summed = find_summed_axes();
    for (ls::GlobalOp global : module_.getOps<ls::GlobalOp>()) {
      dist::Sharding sharding = shardings_[nodes_.of(global)];
      dist::AxisList unsplit = mesh_;
      for (const dist::DimensionSharding& dimension : sharding.dimensions) {
        unsplit = dist::subtract(unsplit, dimension.axes);
      }
      for (const dist::Axis& axis : unsplit) {
        if (dist::overlap(summed.lookup(global), {axis})) {
          sharding.unreduced.push_back(axis);
        }
      }
      global.setSharding(sharding);
    }
    for (const RuledOp& ruled : ops_) {
      dist::set_shardings(ruled.op,
                          llvm::map_to_vector(ruled.op->getResults(), [&](mlir::Value result) {
                            return shardings_[nodes_.of(result)];
                          }));
    }
  }

  mlir::ModuleOp module_;
  const dist::AxisList mesh_;
  const mlir::SymbolTable symbols_;
  const TensorNodes nodes_;
  std::vector<dist::Sharding> shardings_;
  std::vector<RuledOp> ops_;
};

struct Propagate : impl::PropagatePassBase<Propagate> {
  void runOnOperation() override {
    if (failed(Propagator(getOperation()).run())) {
      signalPassFailure();
    }
  }
};

}  // namespace
}  // namespace lockstep

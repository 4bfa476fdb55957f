// Joins each rowwise op with the one before it. A value that would have passed through a tensor is
// rounded to that tensor's type, and a sum keeps its width and so its order. No bit can change.
#include "llvm/ADT/MapVector.h"

#include "dialects/tensor/rowwise.h"
#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_FUSEROWWISEPASS
#include "passes/passes.h.inc"

namespace {

using rowwise::Op;

// Beyond this, a GPU would run out of registers.
constexpr int64_t kMostFusedNodes = 128;

// The groups of the fused op. Only a pointwise op can take several of its groups as one.
std::optional<int64_t> common_groups(const ls::RowwiseTensors& first,
                                     const ls::RowwiseTensors& second) {
  const int64_t groups = std::min(first.groups(), second.groups());
  const auto can_have = [&](const ls::RowwiseTensors& tensors) {
    return tensors.groups() == groups ||
           (tensors.expression().is_pointwise() && tensors.groups() % groups == 0);
  };
  return can_have(first) && can_have(second) ? std::optional(groups) : std::nullopt;
}

// Fusion pays only if the second op reads what the first has read or made. All groups of an op run
// side by side, so none of them can share a result of the first.
bool pays_and_is_possible(ls::RowwiseOp first, const ls::RowwiseTensors& second, int64_t groups) {
  bool shares_a_tensor = false;
  for (const ls::RowwiseTensors::Entry& entry : second.entries()) {
    const bool is_result = entry.value.getDefiningOp() == first;
    if (is_result && entry.kind != Op::kToken && groups > 1) {
      return false;
    }
    shares_a_tensor |= is_result || (entry.kind == Op::kToken &&
                                     llvm::is_contained(first->getOperands(), entry.value));
  }
  return shares_a_tensor;
}

class Fusion {
 public:
  explicit Fusion(int64_t groups) : groups_(groups) {}

  void add(ls::RowwiseOp op, const ls::RowwiseTensors& tensors) {
    const int64_t merged = tensors.groups() / groups_;
    std::vector<rowwise::Value> inputs;
    for (const ls::RowwiseTensors::Entry& entry :
         tensors.entries().take_front(op->getNumOperands())) {
      inputs.push_back(input_for(entry, merged));
    }
    const std::vector<rowwise::Value> values =
        builder_.splice(tensors.expression(), inputs, merged);
    for (const auto [result, value] : llvm::zip(op->getResults(), values)) {
      made_.insert({result, value});
    }
  }

  // Null if the two ops must stay apart.
  ls::RowwiseOp replace(ls::RowwiseOp first, ls::RowwiseOp second) {
    llvm::SmallVector<mlir::Value> results;
    std::vector<rowwise::Value> values;
    for (const auto& [result, value] : made_) {
      if (llvm::any_of(result.getUsers(), [&](mlir::Operation* user) { return user != second; })) {
        results.push_back(result);
        values.push_back(value);
      }
    }
    const rowwise::Built built = builder_.finish(values);
    if (results.empty() || std::ssize(built.expression.nodes) > kMostFusedNodes ||
        !built.expression.is_within_limits()) {
      return nullptr;
    }
    mlir::ImplicitLocOpBuilder builder(second.getLoc(), second);
    ls::RowwiseOp fused =
        ls::create_rowwise(builder, mlir::ValueRange(results).getTypes(), built, tensors_);
    mlir::NamedAttrList attributes(first->getDiscardableAttrDictionary());
    for (const mlir::NamedAttribute attribute : second->getDiscardableAttrs()) {
      attributes.set(attribute.getName(), attribute.getValue());
    }
    fused->setDiscardableAttrs(attributes.getDictionary(builder.getContext()));
    for (auto [result, replacement] : llvm::zip(results, fused->getResults())) {
      result.replaceAllUsesWith(replacement);
    }
    second.erase();
    first.erase();
    return fused;
  }

 private:
  rowwise::Value input_for(const ls::RowwiseTensors::Entry& entry, int64_t merged) {
    if (const auto* found = made_.find(entry.value); found != made_.end()) {
      return rounded(found->second, ls::element_type_of(entry.value));
    }
    const int64_t width = entry.width * (rowwise::is_grouped(entry.kind) ? merged : 1);
    const auto [found, is_new] = read_.try_emplace({entry.value, width});
    if (is_new) {
      found->second = builder_.input(entry.kind, width);
      tensors_.push_back(entry.value);
    }
    return found->second;
  }

  const int64_t groups_;
  rowwise::Builder builder_;
  llvm::SmallVector<mlir::Value> tensors_;  // For each of the builder's inputs.
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, rowwise::Value> read_;
  llvm::MapVector<mlir::Value, rowwise::Value> made_;
};

ls::RowwiseOp try_to_fuse(ls::RowwiseOp first, ls::RowwiseOp second) {
  const ls::RowwiseTensors earlier(first);
  const ls::RowwiseTensors later(second);
  const std::optional<int64_t> groups = common_groups(earlier, later);
  // An op has one shard, by which all of its dropouts count their features.
  const bool shards_differ =
      earlier.expression().has(Op::kDropout) && later.expression().has(Op::kDropout) &&
      first->getAttr(dist::kIndexAxesName) != second->getAttr(dist::kIndexAxesName);
  if (!groups || shards_differ || !pays_and_is_possible(first, later, *groups)) {
    return nullptr;
  }
  Fusion fusion(*groups);
  fusion.add(first, earlier);
  fusion.add(second, later);
  return fusion.replace(first, second);
}

ls::RowwiseOp rowwise_before(mlir::Operation* op) {
  do {
    op = op->getPrevNode();
  } while (mlir::isa_and_present<ls::LoadOp>(op));
  return mlir::dyn_cast_if_present<ls::RowwiseOp>(op);
}

struct FuseRowwise : impl::FuseRowwisePassBase<FuseRowwise> {
  void runOnOperation() override {
    llvm::SmallVector<ls::RowwiseOp> ops;
    getOperation().walk([&](ls::RowwiseOp op) { ops.push_back(op); });
    for (ls::RowwiseOp op : ops) {
      while (op && rowwise_before(op)) {
        op = try_to_fuse(rowwise_before(op), op);
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

#include "mlir/IR/TypeUtilities.h"

#include "passes/passes.h"
#include "runtime/abi/batch_inputs.h"

namespace lockstep {

#define GEN_PASS_DEF_MAKESAMPLERPASS
#include "passes/passes.h.inc"

namespace {

mlir::NamedAttrList attributes_of(mlir::Operation* op, llvm::ArrayRef<llvm::StringRef> names) {
  mlir::NamedAttrList attributes;
  for (const llvm::StringRef name : names) {
    if (const mlir::Attribute value = op->getAttr(name)) {
      attributes.set(name, value);
    }
  }
  return attributes;
}

mlir::RankedTensorType with_features(mlir::Type type, int64_t features) {
  const llvm::ArrayRef<int64_t> shape = mlir::cast<mlir::RankedTensorType>(type).getShape();
  return ls::with_shape(type, {shape[0], shape[1], features});
}

// Whether an op has all the tokens that an input describes.
bool has_same_tokens(mlir::Value activation, ls::GlobalOp input) {
  const auto type = mlir::cast<mlir::RankedTensorType>(activation.getType());
  return input && type.getEncoding() == input.getTensorType().getEncoding() &&
         type.getShape().take_front(2) == input.getTensorType().getShape().take_front(2);
}

class SamplerMaker {
 public:
  SamplerMaker(mlir::ModuleOp stage, const MakeSamplerPassOptions& options)
      : symbols_(stage), options_(options) {}

  mlir::LogicalResult add_cache(ls::AttentionOp op) {
    const auto places = symbols_.lookup<ls::GlobalOp>(batch_names::kCachePlaces);
    if (!has_same_tokens(op.getQuery(), places) || !has_same_tokens(op.getKey(), places) ||
        op.getNoise() || !op.getNormalizers().use_empty()) {
      return op.emitOpError("cannot decode, as it is not over the tokens of the input ")
             << batch_names::kCachePlaces;
    }
    mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
    const auto type =
        mlir::RankedTensorType::get({options_.places, 2 * dist::shape_of(op.getKey()).back()},
                                    mlir::getElementTypeOrSelf(op.getKey()));
    const ls::GlobalOp cache = ls::add_global(
        symbols_, op.getLoc(), "cache." + llvm::Twine(caches_++), ls::Role::Cache, type);
    auto cached = ls::create<ls::CachedAttentionOp>(
        builder, {op.getResult().getType(), type},
        {op.getQuery(), op.getKey(), op.getValue(), ls::load(builder, places),
         ls::load(builder, cache)},
        attributes_of(op, {"head_size", "scale", "window", "cap"}));
    ls::store(builder, cached.getNewCache(), cache);
    op.getResult().replaceAllUsesWith(cached.getResult());
    op.erase();
    return mlir::success();
  }

  mlir::LogicalResult draw_labels(ls::HeadLogProbsOp op) {
    auto gather = op.getStatistics().getDefiningOp<dist::AllGatherOp>();
    auto head =
        (gather ? gather.getOperand(0) : op.getStatistics()).getDefiningOp<ls::HeadStatisticsOp>();
    const auto words = symbols_.lookup<ls::GlobalOp>(batch_names::kRandomWords);
    if (!head || !op.getHits() || !has_same_tokens(head.getHidden(), words)) {
      return op.emitOpError("cannot sample, as it is not over the labels of the input ")
             << batch_names::kRandomWords;
    }
    mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
    const mlir::Value logits = all_products(builder, head);
    ls::SampleOp sample = draw(builder, head, logits, ls::load(builder, words));
    mlir::NamedAttrList attributes = attributes_of(head, {"vocabulary", "cap", "temperature"});
    attributes.set(
        ls::kGrainsName,
        builder.getI64IntegerAttr(dist::shape_of(op.getStatistics()).back() / kHeadStatistics));
    op->setOperand(0, ls::create<ls::LogitStatisticsOp>(builder, op.getStatistics().getType(),
                                                        {logits, sample.getIds()}, attributes));
    op.getHits().replaceAllUsesWith(sample.getNumbers());
    if (gather) {
      gather.erase();
    }
    head.erase();
    return mlir::success();
  }

 private:
  // Top-k and top-p need all of them at once, and there is only a token for each reply in flight.
  static mlir::Value all_products(mlir::ImplicitLocOpBuilder& builder, ls::HeadStatisticsOp head) {
    const int64_t entries = dist::shape_of(head.getWeight()).front();
    const mlir::Value own = ls::create<ls::LinearOp>(
        builder, with_features(head.getType(), entries), {head.getHidden(), head.getWeight()},
        {{ls::kGrainsName, builder.getI64IntegerAttr(1)}});
    const dist::AxisList axes = dist::axes_named(head, dist::kIndexAxesName);
    if (axes.empty()) {
      return own;
    }
    const mlir::Type whole = with_features(head.getType(), entries * dist::shard_count(axes));
    return dist::AllGatherOp::create(builder, whole, own,
                                     dist::AxesAttr::get(builder.getContext(), axes), 2)
        .getResult(0);
  }

  ls::SampleOp draw(mlir::ImplicitLocOpBuilder& builder, ls::HeadStatisticsOp head,
                    mlir::Value logits, mlir::Value words) const {
    mlir::NamedAttrList attributes = attributes_of(head, {"vocabulary", "cap", "temperature"});
    attributes.set("top_k", builder.getI64IntegerAttr(options_.top_k));
    attributes.set("top_p", builder.getF64FloatAttr(options_.top_p));
    const mlir::Type ids = head.getLabels().getType();
    return ls::create<ls::SampleOp>(
        builder, {ids, ls::with_element(ids, builder.getF32Type()), logits.getType()},
        {logits, words}, attributes);
  }

  mlir::SymbolTable symbols_;
  const MakeSamplerPassOptions options_;
  int caches_ = 0;
};

struct MakeSampler : impl::MakeSamplerPassBase<MakeSampler> {
  using MakeSamplerPassBase::MakeSamplerPassBase;

  void runOnOperation() override {
    for (const mlir::ModuleOp stage : ls::stages_of(getOperation())) {
      SamplerMaker maker(stage, {places, top_k, top_p});
      // A head erases only ops that come before it.
      for (mlir::Operation* op : step_ops(stage)) {
        auto attention = mlir::dyn_cast<ls::AttentionOp>(op);
        auto head = mlir::dyn_cast<ls::HeadLogProbsOp>(op);
        if ((attention && failed(maker.add_cache(attention))) ||
            (head && failed(maker.draw_labels(head)))) {
          signalPassFailure();
          return;
        }
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

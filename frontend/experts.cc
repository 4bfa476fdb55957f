#include "frontend/experts.h"

#include "common/expert_rooms.h"
#include "dialects/tensor/rowwise.h"
#include "frontend/functions.h"
#include "frontend/rowwise_op.h"

namespace lockstep {
namespace {

mlir::RankedTensorType type_of(const Tensor& tensor) {
  return mlir::cast<mlir::RankedTensorType>(value_of(tensor).getType());
}

bool has_flat_features(const Tensor& tensor) {
  return type_of(tensor).getRank() == 3 && grouping_of(tensor).groups == 1;
}

Tensor tensor_like(const Tensor& model, mlir::Value value) {
  return model.with(value.getAsOpaquePointer(), 0);
}

void add_to_totals(const Tensor& probabilities, const Tensor& mask, int64_t count) {
  std::optional<RouterTotals>& totals = mask.graph().router_totals;
  if (!totals) {
    totals = {probabilities, mask, 1, count};
  } else if (last_size(totals->choices) == last_size(mask)) {
    totals = {totals->probabilities + probabilities, totals->choices + mask, totals->layers + 1,
              totals->choices_a_token + count};
  } else {
    misuse("route", mask, "has another number of experts than an earlier layer.");
  }
}

// Runs the function on stand-ins, and joins the ops that it makes into one expression, which also
// multiplies by the token's weight. Empty if they do not make one.
class ActivationTrace {
 public:
  ActivationTrace(const Tensor& tokens, int64_t width) : tokens_(tokens), width_(width) {}

  std::optional<rowwise::Expression> run(const std::function<Tensor(Tensor, Tensor)>& function) {
    const Tensor gate = stand_in();
    const Tensor up = stand_in();
    const rowwise::Value weight = builder_.input(rowwise::Op::kToken);
    const mlir::Value result = value_of(function(gate, up));
    GraphIr& ir = tokens_.graph().ir();
    const auto made = llvm::to_vector(llvm::make_pointer_range(llvm::make_range(
        value_of(gate).getDefiningOp()->getIterator(), ir.micro_batch.getInsertionPoint())));
    if (!llvm::all_of(llvm::drop_begin(made, 2),
                      [&](mlir::Operation* op) { return take_in(op); }) ||
        !values_.contains(result) || values_.at(result).width() != width_) {
      return std::nullopt;
    }
    const rowwise::Built built = builder_.finish(values_.at(result) * weight);
    llvm::for_each(llvm::reverse(made), std::mem_fn(&mlir::Operation::erase));
    return built.inputs.size() == 3 && built.expression.is_within_limits()
               ? std::optional(built.expression)
               : std::nullopt;
  }

 private:
  Tensor stand_in() {
    GraphIr& ir = tokens_.graph().ir();
    const mlir::Value value = ls::ZerosOp::create(
        ir.micro_batch, ls::float_features(type_of(tokens_), width_).clone(ir.precision));
    values_[value] = builder_.input(rowwise::Op::kToken, width_);
    return tensor_like(tokens_, value);
  }

  bool take_in(mlir::Operation* op) {
    auto step = mlir::dyn_cast<ls::RowwiseOp>(op);
    const auto is_known = [&](mlir::Value operand) { return values_.contains(operand); };
    if (!step || !llvm::all_of(op->getOperands(), is_known)) {
      return false;
    }
    const ls::RowwiseTensors tensors(op);
    if (tensors.groups() > 1 && !tensors.expression().is_pointwise()) {
      return false;
    }
    const auto inputs = llvm::map_to_vector(op->getOperands(),
                                            [&](mlir::Value value) { return values_.at(value); });
    values_[op->getResult(0)] =
        rounded(builder_.splice(tensors.expression(), inputs, tensors.groups()).front(),
                ls::element_type_of(op->getResult(0)));
    return true;
  }

  const Tensor& tokens_;
  const int64_t width_;
  rowwise::Builder builder_;
  llvm::DenseMap<mlir::Value, rowwise::Value> values_;
};

ParameterOptions stack_for(const ExpertOptions& options) {
  const std::vector<int64_t> widening = {options.inner_width, options.width};
  return {.shape = {kExpertMatrices * options.count, options.inner_width * options.width},
          .deviation = options.deviation,
          .parts = {{options.names[0] + ".weight", widening},
                    {options.names[1] + ".weight", widening},
                    {options.names[2] + ".weight", {options.width, options.inner_width}}}};
}

}  // namespace

ExpertChoices route(Tensor logits, int64_t count, bool renormalizes) {
  if (!has_flat_features(logits) || count < 1 || count > last_size(logits) ||
      last_size(logits) > kMostExperts) {
    misuse("route", logits,
           absl::StrCat("cannot choose ", count, ".\n  Give it a logit for each of up to ",
                        kMostExperts, " experts, and choose from one to all of them."));
    return {logits, logits};
  }
  Graph& graph = logits.graph();
  mlir::ImplicitLocOpBuilder& builder = graph.ir().micro_batch;
  const Tensor probabilities = softmax(to_float32(logits));
  const mlir::RankedTensorType type = type_of(probabilities);
  auto top = ls::create<ls::TopKOp>(
      builder, {type, ls::float_features(type, count).clone(builder.getI32Type())},
      value_of(probabilities));
  const Tensor mask = tensor_like(logits, top.getMask());
  if (!graph.uses_reference()) {
    graph.ir().routers.push_back(top);
    add_to_totals(probabilities, mask, count);
  }
  const auto share = [](Values values) {
    const rowwise::Value chosen = values[0] * rowwise::apply(rowwise::Op::kDetach, {values[1]});
    return chosen / rowwise::sum(chosen);
  };
  return {renormalizes
              ? emit_rowwise("route", {probabilities, mask}, share, {.is_elementwise = false})
              : probabilities,
          tensor_like(logits, top.getChoices())};
}

Router::Router(Module& parent, const std::string& name, int64_t width, int64_t experts,
               double deviation)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {experts, width}, .deviation = deviation}) {}

Tensor Router::forward(Tensor input) const { return linear(input, input.graph().weight(weight_)); }

Experts::Experts(Module& parent, const std::string& name, const ExpertOptions& options)
    : Layer(parent, name), options_(options), stack_(*this, "", stack_for(options)) {
  if (!options_.activation) {
    options_.activation = [](Tensor gate, Tensor up) { return silu(gate) * up; };
  }
}

Tensor Experts::forward(Tensor input, const ExpertChoices& chosen) const {
  GraphIr& ir = input.graph().ir();
  const auto& [weights, indices] = chosen;
  if (!has_flat_features(input) || last_size(input) != options_.width ||
      !has_flat_features(weights) || last_size(weights) != options_.count ||
      !has_flat_features(indices) || !type_of(indices).getElementType().isInteger(32) ||
      type_of(indices).getEncoding() != type_of(input).getEncoding()) {
    return misuse("Experts", {input, weights},
                  absl::StrCat("needs tokens of ", options_.width, " features, and what route() ",
                               "makes of their logits for ", options_.count, " experts."));
  }
  const std::optional<rowwise::Expression> activation =
      ActivationTrace(input, options_.inner_width).run(options_.activation);
  if (!activation) {
    return misuse(
        "Experts", input,
        "has an activation that does not fit.\n  It must use both gate and up and nothing "
        "else, and keep their size.");
  }
  const mlir::Value tokens = value_of(converted(input, ir.precision));
  const auto op = ls::create<ls::ExpertsOp>(
      ir.micro_batch, tokens.getType(),
      {tokens, value_of(to_float32(weights)), value_of(indices),
       value_of(input.graph().weight(stack_))},
      {{ls::kExpressionName, ls::ExpressionAttr::get(&ir.context, *activation)}});
  return tensor_like(input, op->getResult(0));
}

Tensor example_sum(Tensor input, Tensor ends) {
  const mlir::Value terms = value_of(to_float32(input));
  return tensor_like(input, ls::create<ls::ExampleSumOp>(input.graph().ir().micro_batch,
                                                         terms.getType(), {terms, value_of(ends)}));
}

// Each count lies beside its router, so that no choices travel through the pipeline.
void report_expert_loads(Graph& graph) {
  GraphIr& ir = graph.ir();
  if (ir.routers.empty()) {
    return;
  }
  const auto type = mlir::RankedTensorType::get(
      {std::ssize(ir.routers), dist::shape_of(ir.routers.front().getMask()).back()},
      ir.micro_batch.getI64Type());
  ls::GlobalOp sum = add_step_sum(ir, step_names::kExpertLoads, type).first;
  // An evaluation adds to it too, and then clears it like a metric's sum.
  sum.setSource(step_names::kExpertLoads);
  for (auto [layer, router] : llvm::enumerate(ir.routers)) {
    mlir::ImplicitLocOpBuilder builder(router.getLoc(), router->getNextNode());
    ls::store(builder,
              ls::create<ls::CountChoicesOp>(
                  builder, type, {router.getChoices(), ls::load(builder, sum)},
                  {{"layer", builder.getI64IntegerAttr(static_cast<int64_t>(layer))}}),
              sum);
  }
}

}  // namespace lockstep

#include "compiler/sampler.h"

#include "compiler/export.h"
#include "frontend/graph_ir.h"
#include "models/objectives/token_inputs.h"
#include "passes/unpadded.h"
#include "runtime/engine/batch.h"
#include "runtime/plan/shared_arena.h"

namespace lockstep {
namespace {

// Every rank gets each reply's token and its log-probability, as a sum over the step.
void trace(Graph& graph, const LanguageModel& model, const SamplerShape& shape,
           int64_t data_ranks) {
  namespace names = batch_names;
  const Graph::Scope scope(graph, "sampler");
  const BatchShape batch = shape.batch();
  TokenBatch tokens = declare_token_inputs(graph, batch);
  tokens.row_length = shape.positions;
  graph.row_input(names::kCachePlaces, {batch.row_length, 4}, names::kTokenCounts);
  graph.row_input(names::kRandomWords, {batch.label_room(), 2}, names::kLabelCounts);
  const Tensor log_probs = model.label_log_probs(tokens);
  graph.record(log_probs, label_hits(log_probs), declare_label_records(graph, batch),
               data_ranks * shape.replies);
}

std::vector<int64_t> unpadded_dimensions(const plan::Global& weight) {
  std::vector<int64_t> dimensions;
  for (int dimension = 0; dimension < weight.real_shape_size(); ++dimension) {
    if (weight.padded_shape(dimension) == weight.real_shape(dimension)) {
      dimensions.push_back(dimension);
    }
  }
  return dimensions;
}

// Only the tensor axis is copied. The passes add the others as they did for the plan.
void split_weights_as_in(const plan::Plan& plan, GraphIr& ir) {
  // By name, and by whether it is the reference's, which a model may read too.
  std::map<std::pair<std::string, bool>, const plan::Global*> weights;
  for (const plan::Stage& stage : plan.stages()) {
    for (const plan::Global& global : stage.globals()) {
      const plan::Global::Role role = global.role();
      const bool is_reference = role == plan::Global::REFERENCE;
      if (is_reference || role == plan::Global::PARAMETER || role == plan::Global::FROZEN) {
        weights[{global.source(), is_reference}] = &global;
      }
    }
  }
  const mlir::StringAttr name = ir.micro_batch.getStringAttr(step_names::kTensorAxis);
  for (ls::GlobalOp global : ir.module->getOps<ls::GlobalOp>()) {
    const auto weight = weights.find(
        {global.getSource().value_or("").str(), global.getRole() == ls::Role::Reference});
    if (!ls::is_weight(global.getRole()) || weight == weights.end()) {
      continue;
    }
    dist::Sharding sharding;
    for (const plan::Group& split : weight->second->splits()) {
      dist::DimensionSharding& dimension = sharding.dimensions.emplace_back();
      for (const plan::Axis& axis : split.axes()) {
        if (axis.stride() < plan.layout().tensor()) {
          dimension = {dist::concatenate(dimension.axes, {{name, axis.size(), axis.stride()}}),
                       false, ir.micro_batch.getStringAttr("the training step")};
        }
      }
    }
    global.setSharding(sharding);
    global->setAttr(kUnpaddedName,
                    ir.micro_batch.getDenseI64ArrayAttr(unpadded_dimensions(*weight->second)));
  }
}

}  // namespace

absl::Status add_sampler(
    const LanguageModel& model,
    const KeyGroups<OptimizerKeys, NumericsKeys, RowKeys, LayoutKeys, SamplingKeys>& job,
    const BuildOptions& options, plan::Plan& plan) {
  const SamplingKeys sampling = job;
  Layout layout = layout_of(plan);
  const SamplerShape shape = sampler_shape(sampling, layout);
  if (shape.places() > INT32_MAX) {
    return refusal(job.settings.cite("max_concurrent_replies"), " needs a cache of ",
                   shape.places(),
                   " tokens.\n  Lower it, max_prompt_len or max_completion_length.");
  }
  layout.micro_batch = 1;
  layout.accumulation = shape.micro_batches;

  Graph graph(layout, job.precision());
  graph.temperature = sampling.divisor();
  graph.freezes_weights = plan.weights().empty();
  graph.ignores_placements = true;
  trace(graph, model, shape, layout.data);
  RETURN_IF_ERROR(graph.finish());
  split_weights_as_in(plan, graph.ir());

  plan::Plan& step = *plan.mutable_sampler()->mutable_step();
  export_weights(graph, step);
  BuildOptions own = options;
  own.dump_folder = options.dump_folder.empty() ? "" : options.dump_folder / "sampler";
  const Decoding decoding = {shape.places(), sampling.is_greedy() ? 1 : job.top_k, job.top_p};
  // They would repeat those on the plan.
  std::vector<std::string> remarks;
  RETURN_IF_ERROR(
      run_pipeline(graph, job, layout, {.trains = false, .decoding = decoding}, own, remarks));
  export_stages(graph, step);
  set_layout(layout, step);
  step.set_arithmetic_version(plan.arithmetic_version());
  set_sampler_shape(shape, plan);
  return share_arena(plan);
}

}  // namespace lockstep

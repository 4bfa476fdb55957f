#include "frontend/parallelize.h"

#include "frontend/module_search.h"
#include "frontend/split_points.h"

namespace lockstep {
namespace {

constexpr size_t kTokens = 1;

// Applies one plan to one module.
struct Annotator {
  Module& module;
  std::string cause;
  std::vector<std::string>& remarks;

  void operator()(ColWiseParallel plan) const {
    split_weight(module.splittable_weight()->column_dimension);
    if (plan.gather_output) {
      on_output({Placement::kFeaturesWhole});
    }
  }

  void operator()(RowWiseParallel plan) const {
    split_weight(module.splittable_weight()->row_dimension);
    if (!plan.is_input_parallel) {
      on_input({Placement::kFeaturesWhole});
    }
  }

  void operator()(SequenceParallelBegin /*plan*/) const { on_output(Shard(kTokens)); }
  void operator()(SequenceParallelEnd /*plan*/) const { on_input({Placement::kTokensWhole}); }

  void operator()(SequenceParallelEnable /*plan*/) const {
    on_input(Shard(kTokens));
    on_output({Placement::kTokensWhole});
  }

  void operator()(SequenceParallelDisable /*plan*/) const {
    on_input({Placement::kTokensWhole});
    on_output(Shard(kTokens));
  }

  void operator()(PrepareLayerInput plan) const { on_input(plan.placement); }
  void operator()(PrepareLayerOutput plan) const { on_output(plan.placement); }

  void on_input(Placement placement) const {
    module.annotations.input.push_back({placement, cause});
  }
  void on_output(Placement placement) const {
    module.annotations.output.push_back({placement, cause});
  }

  void split_weight(size_t dimension) const {
    const SplittableWeight splittable = *module.splittable_weight();
    const Parameter& first = *splittable.weights.front();
    if (first.split()) {
      if (first.split()->dimension != dimension) {
        remarks.push_back(absl::StrCat(cause, " is not applied, as ", first.split()->cause,
                                       " already splits ", first.name(), " the other way"));
      }
      return;
    }
    for (Parameter* weight : splittable.weights) {
      weight->set_split({dimension, cause});
    }
    for (Parameter* bias : splittable.biases) {
      if (dimension == splittable.column_dimension) {
        bias->set_split({0, cause});
      }
    }
  }
};

absl::Status apply(Module& model, const PlanEntry& entry, std::vector<std::string>& remarks) {
  const bool splits_weight = std::holds_alternative<ColWiseParallel>(entry.plan) ||
                             std::holds_alternative<RowWiseParallel>(entry.plan);
  const std::vector<Module*> candidates = modules_where(model, [&](Module& module) {
    return splits_weight ? module.splittable_weight().has_value() : module.is_called();
  });
  ASSIGN_OR_RETURN(const std::vector<Module*> matched,
                   match(entry.pattern, candidates,
                         splits_weight ? "linear layer or embedding" : "module that is called"));
  for (Module* module : matched) {
    std::visit(
        Annotator{*module, absl::StrCat(kPlanNames[entry.plan.index()], " on ", module->path()),
                  remarks},
        entry.plan);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> parallelize(Module& model, const ParallelConfig& config,
                                                     const Layout& layout) {
  std::vector<std::string> remarks;
  if (layout.tensor > 1 && config.mp_config.empty() && !config.is_automatic) {
    remarks.emplace_back(
        "the plan splits no weight, so every tensor-parallel rank holds all of them");
  }
  for (const PlanEntry& entry : config.mp_config) {
    RETURN_IF_ERROR(apply(model, entry, remarks));
  }
  for (size_t index = 0; layout.sequence_parallel && index < config.sp_config.size(); ++index) {
    RETURN_IF_ERROR(apply(model, config.sp_config[index], remarks));
  }
  RETURN_IF_ERROR(set_split_points(model, config.pp_config, layout));
  return remarks;
}

}  // namespace lockstep

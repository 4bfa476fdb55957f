#include "frontend/recompute.h"

#include "frontend/module_search.h"

namespace lockstep {

absl::Status set_recompute(Module& model, const LayoutKeys& job) {
  if (!job.recompute) {
    return absl::OkStatus();
  }
  const auto of_kind = [](Module& root, ModuleKind kind) {
    return modules_where(root, [&](Module& module) { return module.kind() == kind; });
  };
  const std::vector<Module*> layers = of_kind(model, ModuleKind::kLayer);
  if (layers.empty()) {
    return refusal(job.settings.cite("recompute"),
                   " finds no layer in this model.\n"
                   "  Set it to false, or give the layers the kind ModuleKind::kLayer.");
  }
  ASSIGN_OR_RETURN(const std::vector<bool> is_recomputed,
                   recomputed_layers(job, std::ssize(layers)));
  for (size_t index = 0; index < layers.size(); ++index) {
    if (!is_recomputed[index]) {
      continue;
    }
    layers[index]->annotations.is_recomputed = job.recompute_granularity == "full";
    layers[index]->annotations.recomputes_attention = job.recompute_granularity == "core_attn";
    for (Module* attention : of_kind(*layers[index], ModuleKind::kAttention)) {
      attention->annotations.is_recomputed = job.recompute_granularity == "full_attn";
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep

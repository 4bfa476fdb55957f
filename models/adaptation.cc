#include "models/adaptation.h"

#include <deque>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "frontend/lora.h"
#include "frontend/module_search.h"
#include "runtime/text/pattern.h"

namespace lockstep {
namespace {

// A name that is no regular expression may still be an ending.
absl::StatusOr<std::vector<Module*>> modules_named(const std::string& target,
                                                   const std::vector<Module*>& modules) {
  const absl::StatusOr<Pattern> pattern = Pattern::for_whole_names(target);
  std::vector<Module*> found;
  MatchBudget budget;
  for (Module* module : modules) {
    const auto matches =
        pattern.ok() ? pattern->find_all(module->path(), budget) : std::vector<std::string_view>();
    if (!matches.ok()) {
      return refusal("the target ", excerpt(target),
                     " cannot be matched: ", matches.status().message(),
                     ".\n  Write a simpler pattern.");
    }
    if (!matches->empty() || module->path().ends_with("." + target)) {
      found.push_back(module);
    }
  }
  return found;
}

bool is_in_layers(const Module& module, const std::vector<int64_t>& layers) {
  for (const absl::string_view part : absl::StrSplit(module.path(), '.')) {
    if (int64_t layer = 0; absl::SimpleAtoi(part, &layer)) {
      return layers.empty() || std::ranges::count(layers, layer) != 0;
    }
  }
  return layers.empty();
}

std::string list_linear_layers(const std::vector<Module*>& modules) {
  std::set<std::string> names;
  for (Module* module : modules) {
    if (module->adapter_slot() != nullptr) {
      names.insert(module->path().substr(module->path().rfind('.') + 1));
    }
  }
  return absl::StrCat("The model's linear layers are: ", absl::StrJoin(names, ", "), ".");
}

// Whether the target names a matrix of the first expert of a stack, or a router beside one.
absl::StatusOr<bool> is_on_mixture(const std::string& target, Module& experts) {
  Module root;
  const std::string& path = experts.path();
  std::deque<Module> stand_ins;
  stand_ins.emplace_back(root, path.substr(0, path.rfind('.') + 1) + "gate");
  for (const auto& [part, shape] : experts.splittable_weight()->weights.front()->options().parts) {
    stand_ins.emplace_back(root, absl::StrCat(path, ".0.", part.substr(0, part.rfind('.'))));
  }
  ASSIGN_OR_RETURN(const std::vector<Module*> named, modules_named(target, root.children()));
  return !named.empty();
}

absl::Status check_experts_are_left(Module& model, const AdapterSettings& settings,
                                    std::vector<std::string>& remarks) {
  const std::vector<Module*> stacks = modules_where(model, &Module::expert_count);
  if (stacks.empty()) {
    return absl::OkStatus();
  }
  if (settings.targets.empty()) {
    remarks.emplace_back("LoRA adapts the linear layers, and leaves experts and routers frozen");
  }
  for (const std::string& target : settings.targets) {
    ASSIGN_OR_RETURN(const bool is_refused, is_on_mixture(target, *stacks.front()));
    if (is_refused) {
      return refusal("the target ", excerpt(target),
                     " asks for LoRA on experts or routers, which this version lacks.\n  Name the "
                     "attention's layers alone: q_proj, k_proj, v_proj, o_proj.");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<Module*>> find_targets(const std::vector<Module*>& modules,
                                               const AdapterSettings& settings,
                                               std::vector<std::string>& remarks) {
  std::set<Module*> targets;
  if (settings.targets.empty()) {
    std::ranges::copy_if(modules, std::inserter(targets, targets.end()), &Module::adapter_slot);
  }
  for (const std::string& target : settings.targets) {
    ASSIGN_OR_RETURN(const std::vector<Module*> named, modules_named(target, modules));
    targets.insert(named.begin(), named.end());
    if (named.empty()) {
      remarks.push_back(absl::StrCat("the LoRA target ", excerpt(target), " matches no layer. ",
                                     list_linear_layers(modules)));
    }
  }
  for (const std::string& excluded : settings.excluded) {
    ASSIGN_OR_RETURN(const std::vector<Module*> named, modules_named(excluded, modules));
    std::ranges::for_each(named, [&](Module* module) { targets.erase(module); });
  }
  std::erase_if(targets, [&](Module* module) { return !is_in_layers(*module, settings.layers); });
  return targets;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> add_adapters(Module& model,
                                                      const AdapterSettings& settings) {
  const std::vector<Module*> modules =
      modules_where(model, [](Module& module) { return module.splittable_weight().has_value(); });
  std::vector<std::string> remarks;
  RETURN_IF_ERROR(check_experts_are_left(model, settings, remarks));
  ASSIGN_OR_RETURN(const std::set<Module*> targets, find_targets(modules, settings, remarks));
  if (targets.empty()) {
    return refusal("LoRA's targets ", excerpt(settings.targets), " match no layer.\n  ",
                   list_linear_layers(modules));
  }
  model.freeze();
  for (Module* module : modules) {
    if (!targets.contains(module)) {
      continue;
    }
    if (module->adapter_slot() == nullptr) {
      return refusal("LoRA on ", module->path(),
                     ", an embedding, a router or the head, is what this version lacks.\n  ",
                     list_linear_layers(modules));
    }
    module->adapter_slot()->emplace(
        *module, module->splittable_weight()->weights,
        LoraOptions{settings.rank, settings.scale(), settings.dropout, settings.is_new});
  }
  return remarks;
}

}  // namespace lockstep

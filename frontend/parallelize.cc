#include "frontend/parallelize.h"

#include <regex>

#include "absl/strings/str_join.h"

#include "common/suggest.h"

namespace lockstep {
namespace {

void collect_splittable(Module& module, std::vector<Module*>& found) {
  if (module.splittable_weight()) {
    found.push_back(&module);
  }
  for (Module* child : module.children()) {
    collect_splittable(*child, found);
  }
}

absl::StatusOr<std::vector<Module*>> match(const std::string& pattern,
                                           const std::vector<Module*>& modules) {
  // std::regex recurses once for each character of its pattern.
  constexpr size_t kLongestPattern = 1000;
  if (pattern.size() > kLongestPattern) {
    return refusal(excerpt(pattern), " is longer than ", kLongestPattern,
                   " characters.\n  Split it into several keys.");
  }
  std::vector<Module*> matched;
  std::vector<std::string> names;
  try {
    const std::regex expression(pattern);
    for (Module* module : modules) {
      names.push_back(module->path());
      if (std::regex_match(module->path(), expression) ||
          std::regex_match(module->path() + ".weight", expression)) {
        matched.push_back(module);
      }
    }
  } catch (const std::regex_error& error) {
    return refusal(excerpt(pattern), " is not a regular expression: ", error.what(),
                   "\n  Escape special characters with a backslash.");
  }
  if (matched.empty()) {
    return refusal(excerpt(pattern), " matches no linear layer or embedding.\n  Near names: ",
                   absl::StrJoin(nearest_words(pattern, names, 3), ", "), ".");
  }
  return matched;
}

void apply(const PlanEntry& entry, Module& module, std::vector<std::string>& remarks) {
  const SplittableWeight splittable = *module.splittable_weight();
  const auto* by_column = std::get_if<ColWiseParallel>(&entry.plan);
  const Parameter::Split split = {
      by_column != nullptr ? splittable.column_dimension : splittable.row_dimension,
      absl::StrCat(by_column != nullptr ? "ColWiseParallel" : "RowWiseParallel", " on ",
                   module.path())};
  const std::optional<Parameter::Split>& earlier = splittable.weight->split();
  if (!earlier) {
    splittable.weight->set_split(split);
  } else if (earlier->dimension != split.dimension) {
    remarks.push_back(absl::StrCat(split.cause, " is not applied, as ", earlier->cause,
                                   " already splits ", splittable.weight->name(),
                                   " the other way"));
  }
  if (by_column != nullptr && by_column->gather_output) {
    module.keep_output_whole(split.cause);
  } else if (by_column == nullptr && !std::get<RowWiseParallel>(entry.plan).is_input_parallel) {
    module.keep_input_whole(split.cause);
  }
}

// The one key that `object` may have.
absl::StatusOr<Json> only_member(const Json& object, const std::string& name) {
  for (const auto& [key, value] : object.items()) {
    if (key != name) {
      return refusal("this version knows only ", name, " here, not ", excerpt(key),
                     ".\n  Remove it.");
    }
  }
  Json member = object.value(name, Json::object());
  if (!member.is_object()) {
    return refusal(name, " is ", excerpt(member), ".\n  Make it a JSON object.");
  }
  return member;
}

absl::StatusOr<PlanEntry> parse_entry(const std::string& pattern, const Json& value) {
  static const std::map<std::string, decltype(PlanEntry::plan)> kPlans = {
      {"ColWiseParallel", ColWiseParallel{}},
      {"ColWiseParallel(gather_output=true)", ColWiseParallel{true}},
      {"RowWiseParallel", RowWiseParallel{}},
      {"RowWiseParallel(is_input_parallel=false)", RowWiseParallel{false}}};
  std::vector<std::string> names;
  for (const auto& [name, plan] : kPlans) {
    if (value == name) {
      return PlanEntry{pattern, plan};
    }
    names.push_back(name);
  }
  return refusal(excerpt(pattern), " has the unknown plan ", excerpt(value),
                 ".\n  Use one of: ", absl::StrJoin(names, ", "), ".");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> parallelize(Module& model, const ParallelConfig& config) {
  std::vector<Module*> modules;
  collect_splittable(model, modules);
  std::vector<std::string> remarks;
  for (const PlanEntry& entry : config.mp_config) {
    ASSIGN_OR_RETURN(const std::vector<Module*> matched, match(entry.pattern, modules));
    for (Module* module : matched) {
      apply(entry, *module, remarks);
    }
  }
  return remarks;
}

absl::StatusOr<ParallelConfig> parse_parallel_config(const Json& json) {
  ASSIGN_OR_RETURN(const Json tensor_config, only_member(json, "mp_config"));
  ASSIGN_OR_RETURN(const Json plans, only_member(tensor_config, "parallelize_plan"));
  ParallelConfig config;
  for (const auto& [pattern, value] : plans.items()) {
    for (const Json& plan : value.is_array() ? value : Json::array({value})) {
      ASSIGN_OR_RETURN(config.mp_config.emplace_back(), parse_entry(pattern, plan));
    }
  }
  return config;
}

}  // namespace lockstep

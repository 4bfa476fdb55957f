// The job's spelling of a ParallelConfig.
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "frontend/parallelize.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

absl::Status check_members(const Json& object, const std::string& name,
                           const std::vector<std::string>& known) {
  if (!object.is_object()) {
    return refusal(name, " is ", excerpt(object), ".\n  Make it a JSON object.");
  }
  for (const auto& [key, value] : object.items()) {
    if (!known.empty() && std::ranges::find(known, key) == known.end()) {
      return refusal(name, " has the unknown key ", excerpt(key),
                     ".\n  Use: ", absl::StrJoin(known, ", "), ".");
    }
  }
  return absl::OkStatus();
}

std::vector<std::pair<std::string, ModulePlan>> all_plans() {
  std::vector<std::pair<std::string, ModulePlan>> plans;
  const auto add = [&](ModulePlan plan, const std::string& arguments = "") {
    plans.emplace_back(kPlanNames[plan.index()] + (arguments.empty() ? "" : "(" + arguments + ")"),
                       plan);
  };
  add(ColWiseParallel{});
  add(ColWiseParallel{true}, "gather_output=true");
  add(RowWiseParallel{});
  add(RowWiseParallel{false}, "is_input_parallel=false");
  add(SequenceParallelBegin{});
  add(SequenceParallelEnd{});
  add(SequenceParallelEnable{});
  add(SequenceParallelDisable{});
  for (const Placement placement : {Replicate(), Shard(0), Shard(1), Shard(2)}) {
    const std::string text = placement.kind == Placement::kSplit
                                 ? absl::StrCat("Shard(", placement.dimension, ")")
                                 : "Replicate";
    add(PrepareLayerInput{placement}, text);
    add(PrepareLayerOutput{placement}, text);
  }
  return plans;
}

// Python's spelling is accepted too, an argument that only repeats the default, and one that says
// how Paddle lays out its activations.
std::string normalize(const std::string& plan) {
  const std::string tight = absl::StrReplaceAll(absl::AsciiStrToLower(plan), {{" ", ""}});
  return absl::StrReplaceAll(tight, {{"()", ""},
                                     {"(gather_output=false)", ""},
                                     {"(is_input_parallel=true)", ""},
                                     {"(need_transpose=false)", ""},
                                     {"(need_transpose=true)", ""}});
}

absl::StatusOr<PlanEntry> parse_entry(const std::string& pattern, const Json& value) {
  std::vector<std::string> names;
  for (const auto& [name, plan] : all_plans()) {
    if (value.is_string() && normalize(value.get<std::string>()) == normalize(name)) {
      return PlanEntry{pattern, plan};
    }
    names.push_back(name);
  }
  return refusal(excerpt(pattern), " has the unknown plan ", excerpt(value),
                 ".\n  Use one of: ", absl::StrJoin(names, ", "), ".");
}

absl::Status parse_tensor_config(const Json& json, ParallelConfig& config) {
  RETURN_IF_ERROR(check_members(json, "mp_config", {"parallelize_plan"}));
  const Json plans = json.value("parallelize_plan", Json::object());
  RETURN_IF_ERROR(check_members(plans, "parallelize_plan", {}));
  config.mp_config.clear();
  config.is_automatic = false;
  for (const auto& [pattern, value] : plans.items()) {
    for (const Json& plan : value.is_array() && !value.empty() ? value : Json::array({value})) {
      ASSIGN_OR_RETURN(config.mp_config.emplace_back(), parse_entry(pattern, plan));
      // A plan that starts sequence parallelism itself needs no help from the model's.
      const ModulePlan& parsed = config.mp_config.back().plan;
      if (std::holds_alternative<SequenceParallelBegin>(parsed) ||
          std::holds_alternative<SequenceParallelEnable>(parsed)) {
        config.sp_config.clear();
      }
    }
  }
  return absl::OkStatus();
}

absl::Status parse_pipeline_config(const Json& json, ParallelConfig& config) {
  // global_spec names what every stage needs, which the compiler finds by itself.
  RETURN_IF_ERROR(check_members(json, "pp_config", {"split_spec", "global_spec"}));
  const Json spec = json.value("split_spec", Json());
  if (spec.is_string()) {
    config.pp_config.split_spec = spec.get<std::string>();
    return absl::OkStatus();
  }
  if (!spec.is_object()) {
    return refusal("split_spec is ", excerpt(spec),
                   ".\n  Make it a prefix such as \"model.layers\", or a map from modules to "
                   "BEGINNING or END.");
  }
  PipelineConfig::Points points;
  for (const auto& [pattern, value] : spec.items()) {
    const bool is_end = value == "END" || value == "SplitPoint.END";
    if (!is_end && value != "BEGINNING" && value != "SplitPoint.BEGINNING") {
      return refusal(excerpt(pattern), " has the unknown split point ", excerpt(value),
                     ".\n  Use BEGINNING or END.");
    }
    points.emplace_back(pattern, is_end ? SplitPoint::END : SplitPoint::BEGINNING);
  }
  config.pp_config.split_spec = std::move(points);
  return absl::OkStatus();
}

absl::Status parse_data_config(const Json& json, ParallelConfig& config) {
  RETURN_IF_ERROR(check_members(json, "dp_config", {"sharding_level"}));
  if (!json.contains("sharding_level")) {
    return absl::OkStatus();
  }
  const int64_t level = as_integer(json["sharding_level"]).value_or(-1);
  if (level < 0 || level > 3) {
    return refusal("sharding_level is ", excerpt(json["sharding_level"]), ".\n  Use 0, 1, 2 or 3.");
  }
  config.dp_config.sharding_level = level;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ParallelConfig> parse_parallel_config(const Json& json, ParallelConfig config) {
  RETURN_IF_ERROR(check_members(json, "it", {"mp_config", "pp_config", "dp_config"}));
  for (const auto& [name, parse] : {std::pair("mp_config", &parse_tensor_config),
                                    std::pair("pp_config", &parse_pipeline_config),
                                    std::pair("dp_config", &parse_data_config)}) {
    RETURN_IF_ERROR(member(json, name).is_null() ? absl::OkStatus() : parse(json[name], config));
  }
  return config;
}

}  // namespace lockstep

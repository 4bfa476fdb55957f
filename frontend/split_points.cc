#include "frontend/split_points.h"

#include "frontend/module_search.h"

namespace lockstep {
namespace {

std::string describe_chunks(const Layout& layout) {
  return absl::StrCat("pipeline_parallel_degree ", layout.pipeline,
                      layout.chunks_per_stage > 1
                          ? absl::StrCat(" with ", layout.chunks_per_stage, " chunks a stage")
                          : "",
                      " needs ", layout.chunks(), " chunks");
}

absl::StatusOr<std::vector<Module*>> layers_under(Module& model, const std::string& prefix) {
  if (prefix.empty()) {
    return modules_where(model, [](Module& module) { return module.kind() == ModuleKind::kLayer; });
  }
  const auto has_layers = [](Module& module) {
    return !module.children().empty() && std::ranges::all_of(module.children(), [&](Module* child) {
      return child->is_called() && std::isdigit(child->path().back()) != 0;
    });
  };
  ASSIGN_OR_RETURN(const std::vector<Module*> lists,
                   match(prefix, modules_where(model, has_layers), "list of numbered modules"));
  std::vector<Module*> layers;
  for (const Module* list : lists) {
    std::ranges::copy(list->children(), std::back_inserter(layers));
  }
  return layers;
}

absl::Status spread_layers(Module& model, const std::string& prefix, const Layout& layout) {
  ASSIGN_OR_RETURN(const std::vector<Module*> layers, layers_under(model, prefix));
  const int64_t count = std::ssize(layers);
  const int64_t chunks = layout.chunks();
  if (chunks > 1 && count < chunks) {
    return refusal(
        describe_chunks(layout), ", but ", prefix.empty() ? "the model" : prefix, " has only ",
        count, " layers.\n  Lower pipeline_parallel_degree or virtual_pp_degree",
        layout.schedule == Schedule::kZbv ? ", or use another schedule than ZBV" : "", ".");
  }
  for (int64_t chunk = 1; chunk < chunks; ++chunk) {
    layers[layout.first_layer_of(chunk, count)]->annotations.begins_chunk = true;
  }
  return absl::OkStatus();
}

absl::Status mark_points(Module& model, const PipelineConfig::Points& points,
                         const Layout& layout) {
  ASSIGN_OR_RETURN(const std::vector<bool*> marks, find_split_marks(model, points));
  const int64_t count = std::ssize(marks);
  for (bool* is_split : marks) {
    *is_split = layout.pipeline > 1;
  }
  if (layout.pipeline > 1 && count + 1 != layout.chunks()) {
    return refusal(describe_chunks(layout), ", but split_spec has ", count,
                   " split point(s).\n  Give it ", layout.chunks() - 1, ", or change the degree.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<bool*>> find_split_marks(Module& model,
                                                    const PipelineConfig::Points& points) {
  const std::vector<Module*> modules =
      modules_where(model, [](Module& module) { return module.is_called(); });
  std::vector<bool*> marks;
  for (const auto& [pattern, point] : points) {
    ASSIGN_OR_RETURN(const std::vector<Module*> matched,
                     match(pattern, modules, "module that is called"));
    for (Module* module : matched) {
      bool* mark = point == SplitPoint::BEGINNING ? &module->annotations.begins_chunk
                                                  : &module->annotations.ends_chunk;
      marks.insert(marks.end(), std::ranges::count(marks, mark) == 0 ? 1 : 0, mark);
    }
  }
  return marks;
}

absl::Status set_split_points(Module& model, const PipelineConfig& config, const Layout& layout) {
  if (const auto* prefix = std::get_if<std::string>(&config.split_spec)) {
    return spread_layers(model, *prefix, layout);
  }
  if (const auto* points = std::get_if<PipelineConfig::Points>(&config.split_spec)) {
    return mark_points(model, *points, layout);
  }
  ASSIGN_OR_RETURN(const std::vector<Module*> layers, layers_under(model, ""));
  int64_t next = 0;
  for (const int64_t count : std::get<std::vector<int64_t>>(config.split_spec)) {
    next += count;
    if (next < std::ssize(layers)) {
      layers.at(next)->annotations.begins_chunk = true;
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep

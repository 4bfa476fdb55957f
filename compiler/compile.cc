#include "compiler/compile.h"

#include "compiler/export.h"
#include "compiler/pipeline.h"
#include "models/manual/manual_program.h"
#include "models/objectives/dpo.h"
#include "models/registry.h"
#include "runtime/job/model_source.h"
#include "runtime/plan/plan_program.h"
#include "runtime/train/cluster.h"

namespace lockstep {
namespace {

absl::StatusOr<std::vector<std::string>> apply_parallel_plan(const Job& job, LanguageModel& model) {
  if (job.parallelize.is_null()) {
    return parallelize(model, model.parallel_plan());
  }
  const absl::StatusOr<ParallelConfig> config = parse_parallel_config(job.parallelize);
  const auto remarks = config.ok() ? parallelize(model, *config) : config.status();
  if (!remarks.ok()) {
    return refusal(job.settings.by_key.at("parallelize").place,
                   ": parallelize: ", remarks.status().message());
  }
  return *remarks;
}

// One bad annotation draws a remark from every layer.
void print_remarks(const std::vector<std::string>& remarks, std::ostream& out) {
  constexpr size_t kMostShown = 5;
  for (size_t index = 0; index < std::min(remarks.size(), kMostShown); ++index) {
    out << "remark: " << remarks[index] << "\n";
  }
  if (remarks.size() > kMostShown) {
    out << "remark: and " << remarks.size() - kMostShown << " more.\n";
  }
}

}  // namespace

absl::StatusOr<plan::Plan> compile(const Job& job, const CompileOptions& options) {
  ASSIGN_OR_RETURN(const JsonDocument config, read_model_config(job));
  ASSIGN_OR_RETURN(const std::unique_ptr<LanguageModel> model, make_model(config));
  const ModelFacts facts = model->facts();
  ASSIGN_OR_RETURN(const Layout layout, resolve_layout(job, facts.heads));
  ASSIGN_OR_RETURN(std::vector<std::string> remarks, apply_parallel_plan(job, *model));

  Graph graph(layout);
  add_dpo_objective(graph, *model, job, layout);
  RETURN_IF_ERROR(run_pipeline(graph, job, layout, options.dump_folder, remarks));
  print_remarks(remarks, options.remarks);

  plan::Plan plan = export_plan(graph);
  RETURN_IF_ERROR(check_memory_limit(job, plan.arena_bytes()));
  store_program({job, layout, config.object, facts.vocabulary, facts.redundant_tensors}, plan);
  return plan;
}

absl::StatusOr<Program> make_program(const Job& job, const CompileOptions& options) {
  if (job.engine == "manual" && !options.dump_folder.empty()) {
    return refusal(job.settings.cite("engine"),
                   " compiles nothing for --dump-dir to show.\n  Remove one of the two.");
  }
  if (job.engine == "manual") {
    return manual::make_program(job);
  }
  ASSIGN_OR_RETURN(plan::Plan plan, compile(job, options));
  return load_program(std::move(plan), job);
}

}  // namespace lockstep

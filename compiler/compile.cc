#include "compiler/compile.h"

#include <set>

#include "absl/strings/ascii.h"

#include "compiler/export.h"
#include "compiler/forward_only.h"
#include "compiler/pipeline.h"
#include "frontend/recompute.h"
#include "models/manual/manual_program.h"
#include "models/objectives/dpo.h"
#include "models/objectives/next_token.h"
#include "models/registry.h"
#include "runtime/job/model_source.h"
#include "runtime/plan/plan_parts.h"
#include "runtime/plan/plan_program.h"

namespace lockstep {
namespace {

// A fault in the job's own plan is at its key. One in the model's can only come from the degree.
absl::Status at_plan(const Job& job, const absl::Status& status) {
  const char* key = job.parallelize.is_null() ? "pipeline_parallel_degree" : "parallelize";
  const auto setting = job.settings.by_key.find(key);
  return refusal(
      setting != job.settings.by_key.end() ? setting->second.place : job.settings.job_name, ": ",
      job.parallelize.is_null() ? "" : "parallelize: ", status.message());
}

absl::StatusOr<ParallelConfig> parallel_config_of(const Job& job, const LanguageModel& model) {
  if (job.parallelize.is_null()) {
    return model.parallel_plan();
  }
  absl::StatusOr<ParallelConfig> config =
      parse_parallel_config(job.parallelize, model.parallel_plan());
  return config.ok() ? config : at_plan(job, config.status());
}

// The plan's sharding_level stands in for the job's `sharding`.
absl::StatusOr<Layout> layout_for(Job job, const ParallelConfig& config, HeadCounts heads) {
  if (const std::optional<int64_t> level = config.dp_config.sharding_level) {
    const std::string sharding = level == 0 ? "" : absl::StrCat("stage", *level);
    if (!job.sharding.empty() && job.sharding != sharding &&
        job.parallelize.contains("dp_config")) {
      return refusal(job.settings.cite("sharding"), " contradicts sharding_level ", *level,
                     " in parallelize.\n  Keep one of the two.");
    }
    job.sharding = job.sharding.empty() ? sharding : job.sharding;
  }
  return resolve_layout(job, heads);
}

// One bad annotation draws a remark from every layer, so each reason is shown at its first place.
void print_remarks(const std::vector<std::string>& remarks, std::ostream& out) {
  constexpr size_t kMostShown = 8;
  std::set<std::string> reasons;
  // The reference model's copy of a remark comes first, and names a module that nobody wrote.
  std::vector<std::string> ordered;
  for (const bool is_reference : {false, true}) {
    std::ranges::copy_if(remarks, std::back_inserter(ordered), [&](const std::string& remark) {
      return remark.starts_with("reference.") == is_reference;
    });
  }
  for (const std::string& remark : ordered) {
    const size_t since = remark.find(", since ");
    std::string reason = remark.substr(since == std::string::npos ? 0 : since);
    std::erase_if(reason, absl::ascii_isdigit);
    if (reasons.size() < kMostShown && reasons.insert(reason).second) {
      out << "remark: " << remark << "\n";
    }
  }
  if (remarks.size() > reasons.size()) {
    out << "remark: and " << remarks.size() - reasons.size() << " more.\n";
  }
}

}  // namespace

absl::StatusOr<plan::Plan> compile(const Job& job, const CompileOptions& options) {
  ASSIGN_OR_RETURN(const JsonDocument config, read_model_config(job));
  ASSIGN_OR_RETURN(const std::unique_ptr<LanguageModel> model, make_model(config));
  const ModelFacts facts = model->facts();
  ASSIGN_OR_RETURN(const ParallelConfig parallel_config, parallel_config_of(job, *model));
  ASSIGN_OR_RETURN(const Layout layout, layout_for(job, parallel_config, facts.heads));
  absl::StatusOr<std::vector<std::string>> remarks = parallelize(*model, parallel_config, layout);
  if (!remarks.ok()) {
    return at_plan(job, remarks.status());
  }
  RETURN_IF_ERROR(set_recompute(*model, job));

  Graph graph(layout);
  (job.task == "dpo" ? add_dpo_objective : add_next_token_objective)(graph, *model, job, layout);
  RETURN_IF_ERROR(graph.misfit.ok() ? graph.misfit : at_plan(job, graph.misfit));
  plan::Plan plan;
  export_weights(graph, plan);
  RETURN_IF_ERROR(run_pipeline(graph, job, layout, options.dump_folder, *remarks));
  print_remarks(*remarks, options.remarks);

  export_stages(graph, plan);
  std::ranges::for_each(*plan.mutable_stages(), add_evaluation);
  store_program({job, layout, config.object, facts.vocabulary, facts.redundant_tensors}, plan);
  if (const absl::Status verdict = verify_for_job(plan, job); !verdict.ok()) {
    return failure("the compiler made a plan that it cannot use: ", verdict.message());
  }
  RETURN_IF_ERROR(check_suits_device(plan, job));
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

#include "compiler/planner/planner.h"

#include "compiler/planner/local_hardware.h"
#include "compiler/planner/ranking_text.h"
#include "runtime/transport/processes.h"

namespace lockstep::planner {
namespace {

// The global batch is the job's as it is given, whatever the layout comes to be.
absl::StatusOr<Job> with_devices_and_batch(Job job, const ModelOutline& model,
                                           const std::optional<Hardware>& cluster,
                                           bool searches_layout) {
  if (cluster && job.devices > cluster->devices) {
    return refusal(job.settings.cite("devices"), " is more than the ", cluster->devices, " of ",
                   cluster->name, ".\n  Remove the key, or plan for a larger cluster.");
  }
  if (cluster && job.devices == 0 && searches_layout) {
    job.settings.by_key["devices"] = {"devices", job.devices = cluster->devices,
                                      job.settings.by_key.at("cluster").place};
  }
  if (cluster && job.device == "auto") {
    // Only for pricing: the keys of a layout leave the device alone.
    job.device = cluster->is_gpu ? "cuda" : "cpu";
  }
  if (job.devices == 0 || job.global_batch_size == 0) {
    Job unbatched = job;
    unbatched.global_batch_size = 0;
    ASSIGN_OR_RETURN(const Layout layout, resolve_layout(unbatched, model.heads));
    job.devices = layout.ranks();
    job.global_batch_size =
        job.global_batch_size == 0 ? layout.global_batch() : job.global_batch_size;
  }
  return job;
}

absl::StatusOr<std::string> choose_keys(const Job& job, bool reads_data, std::ostream& log) {
  ASSIGN_OR_RETURN(const Advice advice,
                   advise(job, {.searches_layout = job.layout == "auto",
                                .reads_data = reads_data && job.layout == "auto"}));
  const Finalist& best = advice.ranking.finalists.front();
  if (!best.fits) {
    return refusal(job.settings.cite(job.memory_limit.bytes > 0 ? "memory_limit" : "devices"), ": ",
                   describe_shortfall(advice));
  }
  log << "The planner chose " << best.candidate.describe() << ".\n";
  return best.keys.dump();
}

}  // namespace

absl::StatusOr<Advice> advise(const Job& job, const AdviceOptions& options) {
  if (job.engine != "auto") {
    return refusal(job.settings.cite("engine"),
                   " has no plan for the planner to price.\n  Set it to auto.");
  }
  ASSIGN_OR_RETURN(const ModelOutline model, outline_model(job));
  std::optional<Hardware> cluster;
  if (job.cluster != "local") {
    ASSIGN_OR_RETURN(cluster, read_cluster(job));
  }
  Advice advice = {.searched_layout = options.searches_layout};
  ASSIGN_OR_RETURN(advice.job,
                   with_devices_and_batch(job, model, cluster, options.searches_layout));
  const Space space(advice.job, model, options.searches_layout);
  const int64_t devices = advice.job.devices;
  // Before any time goes into measuring.
  RETURN_IF_ERROR(space.layouts(devices).status());
  advice.fill =
      options.reads_data ? sample_row_fill(job, model.config, model.vocabulary) : RowFill();
  const auto to_measure = options.searches_layout ? std::optional(advice.fill) : std::nullopt;
  ASSIGN_OR_RETURN(advice.hardware,
                   cluster ? *cluster : local_hardware(advice.job, devices, to_measure));

  Search search(space, advice.hardware, advice.fill);
  advice.limit = search.limit_on(devices);
  ASSIGN_OR_RETURN(advice.ranking, search.rank(devices, options.finalists));
  const Finalist& best = advice.ranking.finalists.front();
  if (!best.fits && options.searches_layout) {
    advice.fewest_devices = search.fewest_devices(devices);
  }
  if (options.keeps_best_plan) {
    ASSIGN_OR_RETURN(advice.best_plan, search.compile(best.candidate));
  }
  return advice;
}

absl::StatusOr<Job> settle(const Job& job, bool reads_data, std::ostream& log) {
  if (job.layout != "auto" && !(job.recompute && job.recompute_granularity == "auto")) {
    return job;
  }
  Processes& processes = Processes::current();
  ASSIGN_OR_RETURN(
      const std::vector<std::string> choices,
      processes.share(processes.index() == 0 ? choose_keys(job, reads_data, log) : std::string()));
  return job_with(job, Json::parse(choices.front()));
}

}  // namespace lockstep::planner

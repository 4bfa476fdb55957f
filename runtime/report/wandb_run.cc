#include "runtime/report/wandb_run.h"

#include "runtime/job/key_table.h"
#include "runtime/job/keys.h"
#include "runtime/python/worker.h"
#include "runtime/transport/processes.h"

namespace lockstep {

WandbRun::WandbRun(const Job& job, const std::filesystem::path& folder, std::ostream& log)
    : log_(log) {
  if (std::ranges::count(job.report_to, "wandb") == 0 || Processes::current().index() != 0) {
    return;
  }
  auto worker = PythonWorker::start("reporting", job.settings.cite("report_to"));
  if (!worker.ok()) {
    give_up(worker.status());
    return;
  }
  worker_ = *std::move(worker);
  Json config;
  for (const SupportedKey& key : supported_keys()) {
    config[key.name] = value_in(job, key.name);
  }
  call("start", {{"folder", folder.string()}, {"name", job.run_name}, {"config", config}});
}

WandbRun::~WandbRun() {
  try {
    call("finish", {{"summary", nullptr}});
  } catch (const std::exception& error) {
    log_ << "warning: wandb was not told that the run ended: " << error.what() << "\n";
  }
}

void WandbRun::add(const Json& line) { call("log", {{"line", line}}); }

void WandbRun::finish(const Json& summary) {
  call("finish", {{"summary", summary}});
  worker_.reset();
}

void WandbRun::call(const char* function, Json arguments) {
  if (worker_ == nullptr) {
    return;
  }
  if (const auto answer = worker_->call(function, std::move(arguments)); !answer.ok()) {
    give_up(answer.status());
  }
}

void WandbRun::give_up(const absl::Status& cause) {
  const absl::string_view message = cause.message();
  log_ << "warning: wandb does not get this run's metrics, which are all in metrics.jsonl. "
       << message.substr(0, message.find('\n')) << "\n";
  worker_.reset();
}

}  // namespace lockstep

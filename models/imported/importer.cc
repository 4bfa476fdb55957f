#include "models/imported/importer.h"

#include <mutex>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

#include "models/imported/model.h"
#include "models/registry.h"
#include "runtime/io/file.h"
#include "runtime/job/known_models.h"
#include "runtime/job/model_source.h"
#include "runtime/python/worker.h"
#include "runtime/transport/processes.h"

namespace lockstep::imported {
namespace {

namespace fs = std::filesystem;

// Beside the config.json of a user's own module, whose class only that user's program has.
constexpr char kProbeFile[] = "lockstep_probe.json";

bool is_registered(const Json& config) {
  const Json& type = member(config, "model_type");
  return type.is_string() && std::ranges::count(model_types(), type.get<std::string>()) != 0;
}

// The planner and parity ask for one model many times, and some of that from several threads.
absl::StatusOr<Json> ask_python(const ModelKeys& job, const JsonDocument& config,
                                const std::string& function, Json arguments) {
  static std::mutex mutex;
  static std::map<std::string, Json> answers;
  const std::string source =
      find_input(job, job.model_name_or_path).value_or(job.model_name_or_path);
  arguments.update({{"config", config.object},
                    {"source_hex", absl::BytesToHexString(source)},
                    {"revision", revision_of(job, job.model_name_or_path)},
                    {"trusts_code", job.trust_remote_code}});
  const std::string question =
      function + arguments.dump(-1, ' ', false, Json::error_handler_t::replace);
  const std::lock_guard lock(mutex);
  if (const auto found = answers.find(question); found != answers.end()) {
    return found->second;
  }
  ASSIGN_OR_RETURN(const auto worker, PythonWorker::start("importer.families", "that"));
  ASSIGN_OR_RETURN(Json answer, worker->call(function, std::move(arguments)));
  return answers[question] = std::move(answer);
}

absl::Status at_model_type(const JsonDocument& config, const absl::Status& status) {
  const std::string known = is_registered(config.object)
                                ? ""
                                : absl::StrCat("is not one that this program has (",
                                               absl::StrJoin(model_types(), ", "), "), and ");
  return {status.code(), absl::StrCat(config.place("model_type"), ": model_type ",
                                      excerpt(member(config.object, "model_type")), " ", known,
                                      "cannot be imported: ", status.message())};
}

// Empty if a run can be held against PyTorch.
std::string why_no_probe(const KeyGroups<ModelKeys, LossKeys>& job) {
  if (!job.continue_training) {
    return "it starts from random weights";
  }
  if (!job.lora_path.empty()) {
    return "it starts with an adapter";
  }
  if (task_named(job.task).row_form == RowForm::kGroups) {
    return "its step reports no log-probability";
  }
  const bool has_pairs = task_named(job.task).row_form == RowForm::kPairs;
  return is_built_in_task(job.task) && (has_pairs || !job.has_own_loss())
             ? ""
             : "its loss is a program's own";
}

// Null if the folder has a description and no probe.
absl::StatusOr<Json> find_probe(const Program& program) {
  ASSIGN_OR_RETURN(const fs::path folder, find_model(program.job, ModelPart::kWeights));
  if (program.model_config.contains(kDescriptionKey)) {
    ASSIGN_OR_RETURN(JsonDocument file, is_file(folder / kProbeFile)
                                            ? read_json_document(folder / kProbeFile)
                                            : JsonDocument());
    return std::move(file.object);
  }
  int64_t parameters = 0;
  for (const auto& [name, shape] : program.model_weights()) {
    parameters += element_count(Shape(shape.begin(), shape.end()));
  }
  ASSIGN_OR_RETURN(const JsonDocument config, read_model_config(program.job));
  const absl::StatusOr<Json> answer = ask_python(program.job, config, "probe",
                                                 {{"parameters", parameters},
                                                  {"vocabulary", program.vocabulary},
                                                  {"most_positions", program.job.max_seq_len}});
  return answer.ok() ? answer : at_model_type(config, answer.status());
}

absl::StatusOr<Probe> probe_in(const Json& json, int64_t vocabulary) {
  const auto is_id = [&](const Json& id) { return id.is_number_unsigned() && id < vocabulary; };
  const Json& ids = member(json, "ids");
  const Json& log_probs = member(json, "log_probs");
  if (!ids.is_array() || !log_probs.is_array() || log_probs.empty() ||
      ids.size() != log_probs.size() + 1 || !std::ranges::all_of(ids, is_id) ||
      !std::ranges::all_of(log_probs, &Json::is_number)) {
    return refusal(kProbeFile, ": is damaged.\n  Import the model again.");
  }
  return Probe{ids, log_probs, member(json, "is_rounded") == true};
}

}  // namespace

bool is_imported(const ModelKeys& job, const Json& config) {
  return job.frontend == "torch" ||
         (job.frontend != "builtin" && member(config, "model_type").is_string() &&
          (config.contains(kDescriptionKey) || !is_registered(config)));
}

absl::StatusOr<std::unique_ptr<LanguageModel>> make_job_model(const ModelKeys& job,
                                                              const JsonDocument& config) {
  if (!is_imported(job, config.object)) {
    return make_model(config);
  }
  const absl::StatusOr<Json> json = config.object.contains(kDescriptionKey)
                                        ? config.object[kDescriptionKey]
                                        : ask_python(job, config, "describe", Json::object());
  if (!json.ok()) {
    return at_model_type(config, json.status());
  }
  ASSIGN_OR_RETURN(Description description, read_description(*json, config.place(kDescriptionKey)));
  return make_described_model(std::move(description));
}

absl::StatusOr<std::optional<Probe>> make_probe(const Program& program, std::ostream& log) {
  if (!program.is_imported) {
    return std::nullopt;
  }
  if (const std::string reason = why_no_probe(program.job); !reason.empty()) {
    log << "note: the imported model is not checked against PyTorch, as " << reason << ".\n";
    return std::nullopt;
  }
  const auto find_text = [&]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const Json json, find_probe(program));
    return json.dump();
  };
  Processes& processes = Processes::current();
  ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                   processes.share(processes.index() == 0 ? find_text() : std::string()));
  const Json json = Json::parse(texts.front());
  if (json.is_null()) {
    return std::nullopt;
  }
  return probe_in(json, program.vocabulary);
}

}  // namespace lockstep::imported

#include "runtime/report/run_folder.h"

#include "runtime/checkpoint/checkpoint_folder.h"
#include "runtime/checkpoint/output_folder.h"
#include "runtime/io/file.h"
#include "runtime/report/earlier_run.h"
#include "runtime/sources/job_text.h"
#include "runtime/transport/processes.h"
#include "runtime/weights/saved_model.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::Status on_first_process(absl::FunctionRef<absl::Status()> work) {
  return Processes::current().on_first(work);
}

}  // namespace

absl::StatusOr<RunFolder> RunFolder::create(const KeyGroups<OutputKeys, RunKeys>& job,
                                            const Inputs& inputs, std::ostream& log) {
  RunFolder folder;
  folder.path_ = output_folder(job);
  if (!job.do_train &&
      (is_file(folder.path_ / run_files::kWeights) || is_file(folder.path_ / kAdapterWeightsFile) ||
       !list_checkpoints(folder.path_).empty())) {
    folder.path_ /= "evaluation";
  }
  RETURN_IF_ERROR(on_first_process([&] { return folder.prepare(job, inputs, log); }));
  return folder;
}

absl::Status RunFolder::prepare(const KeyGroups<OutputKeys, RunKeys>& job, const Inputs& inputs,
                                std::ostream& log) {
  std::error_code ignored;
  for (const fs::path& input : inputs.models) {
    if (job.do_train && !input.empty() &&
        fs::equivalent(fs::is_directory(input, ignored) ? input : fs::absolute(input).parent_path(),
                       path_, ignored)) {
      return refusal(job.settings.cite("output_dir"),
                     " holds the model, adapter or tokenizer that the run ",
                     "reads, which the result would replace.\n  Choose another folder.");
    }
  }
  std::vector<fs::path> files = inputs.files;
  files.push_back(job.settings.job_file);
  for (const fs::path& file : files) {
    const auto is_this_file = [&](const char* name) {
      return fs::equivalent(file, path_ / name, ignored);
    };
    if (std::ranges::any_of(output_names(), is_this_file)) {
      return refusal(job.settings.cite("output_dir"), " holds ", file.string(),
                     ", which the run reads and would also write.\n  Choose another folder.");
    }
  }
  for (const int64_t step : list_checkpoints(path_)) {
    const auto is_this = [&](const fs::path& input) {
      return fs::equivalent(is_file(input) ? input.parent_path() : input,
                            checkpoint_path(path_, step), ignored);
    };
    if (job.do_train && (is_this(inputs.models.front()) || is_this(inputs.models.back()))) {
      return refusal(
          job.settings.cite(is_this(inputs.models.front()) ? "model_name_or_path" : "lora_path"),
          " is a checkpoint in output_dir, which ",
          "the run would move or delete.\n  Choose another output_dir.");
    }
  }
  std::string problem;
  try {
    fs::create_directories(path_);
    lock_ = std::make_unique<FolderLock>(path_);
    if (lock_->is_contested()) {
      return refusal(job.settings.cite("output_dir"), ": another run is writing to ",
                     path_.string(), ".\n  Wait for it to end, or choose another folder.");
    }
    const bool goes_on =
        job.do_train &&
        fs::equivalent(inputs.checkpoint, checkpoint_path(path_, inputs.resumption.step), ignored);
    problem = std::string(clear_earlier_run(job, path_, goes_on ? inputs.resumption : Resumption(),
                                            inputs.carried, log)
                              .message());
  } catch (const fs::filesystem_error& error) {
    problem = error.code().message();
  }
  if (!problem.empty()) {
    return refusal(job.settings.cite("output_dir"), ": cannot write to ", path_.string(), ": ",
                   problem, ".\n  Choose a folder that you may write to.");
  }
  const fs::path events = job.logging_dir.empty() || !job.do_train ? path_ / run_files::kEvents
                                                                   : fs::path(job.logging_dir);
  ASSIGN_OR_RETURN(events_, EventFile::create(events, inputs.resumption.step + 1));
  return absl::OkStatus();
}

absl::Status RunFolder::append(const char* file, const Json& line) const {
  return append_all(file, {&line, 1});
}

absl::Status RunFolder::append_all(const char* file, std::span<const Json> lines) const {
  return on_first_process([&] {
    std::ofstream out(path_ / file, std::ios::app);
    for (const Json& line : lines) {
      out << to_text(line, -1);
    }
    return out.flush()
               ? absl::OkStatus()
               : failure((path_ / file).string(), ": could not add a line. Is the disk full?");
  });
}

absl::Status RunFolder::log_metrics(const Json& line) const {
  RETURN_IF_ERROR(append(run_files::kMetrics, line));
  return on_first_process([&] { return events_.add(line); });
}

absl::Status RunFolder::write(const char* file, const Json& object) const {
  return on_first_process([&] { return write_file(path_ / file, to_text(object, 2)); });
}

absl::Status RunFolder::write_model_config(const Program& program) const {
  return on_first_process(
      [&] { return write_saved_config(program, path_, program.job.precision()); });
}

absl::Status RunFolder::keep_checkpoints(int64_t limit, int64_t kept_step) const {
  return on_first_process([&] {
    try {
      delete_old_checkpoints(path_, limit, kept_step);
    } catch (const fs::filesystem_error& error) {
      return failure(error.path1().string(), ": cannot be deleted: ", error.code().message(), ".");
    }
    return absl::OkStatus();
  });
}

absl::Status RunFolder::carry(const CarriedFiles& files, const DataOptions& options) const {
  return on_first_process([&] {
    RETURN_IF_ERROR(files.copy_to(path_));
    return files.tokenizer.empty() ? absl::OkStatus() : record_text_settings(options, path_);
  });
}

}  // namespace lockstep

#include "runtime/train/run_folder.h"

#include "runtime/io/file.h"
#include "runtime/io/hub.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::vector<const char*> output_names() {
  std::vector<const char*> names = {run_files::kMetrics, run_files::kDigests,
                                    run_files::kSummary, run_files::kConfig,
                                    run_files::kWeights, "model.safetensors.index.json"};
  names.insert(names.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
  return names;
}

std::vector<fs::path> earlier_outputs(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const char* name : output_names()) {
    if (fs::exists(folder / name)) {
      found.push_back(folder / name);
    }
  }
  return found;
}

void set_earlier_run_aside(const Job& job, const fs::path& folder, std::ostream& log) {
  const std::vector<fs::path> files = earlier_outputs(folder);
  if (files.empty() || job.overwrite_output_dir) {
    std::ranges::for_each(files, [](const fs::path& file) { fs::remove(file); });
    return;
  }
  fs::path aside;
  for (int number = 1; aside.empty() || !fs::create_directory(aside); ++number) {
    aside = folder / absl::StrCat("previous-", number);
  }
  for (const fs::path& file : files) {
    fs::rename(file, aside / file.filename());
  }
  log << "An earlier run's files are now in " << aside.string()
      << ". overwrite_output_dir would delete them.\n";
}

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::Status on_first_process(absl::FunctionRef<absl::Status()> work) {
  Processes& processes = Processes::current();
  return processes.agree(processes.index() == 0 ? work() : absl::OkStatus());
}

absl::Status copy_tokenizer_files(const fs::path& source, const fs::path& folder) {
  const auto copy = [&](const fs::path& file, const char* name) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string contents, read_file(file));
    return write_file(folder / name, contents);
  };
  std::error_code ignored;
  if (!fs::is_directory(source, ignored)) {
    return copy(source, source.extension() == ".json" ? "tokenizer.json" : "tokenizer.model");
  }
  for (const char* name : kTokenizerFiles) {
    if (fs::exists(source / name, ignored)) {
      RETURN_IF_ERROR(copy(source / name, name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

fs::path output_folder(const Job& job) {
  return job.output_dir.empty() ? "output" / job.settings.job_file.stem()
                                : fs::path(job.output_dir);
}

absl::StatusOr<RunFolder> RunFolder::create(const Job& job, const std::vector<fs::path>& inputs,
                                            std::ostream& log) {
  RunFolder folder;
  folder.path_ = output_folder(job);
  RETURN_IF_ERROR(on_first_process([&] { return folder.prepare(job, inputs, log); }));
  return folder;
}

absl::Status RunFolder::prepare(const Job& job, const std::vector<fs::path>& inputs,
                                std::ostream& log) const {
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(fs::is_directory(input, ignored) ? input : fs::absolute(input).parent_path(),
                       path_, ignored)) {
      return refusal(job.settings.cite("output_dir"), " holds the model or tokenizer that the run ",
                     "reads, which the result would replace.\n  Choose another folder.");
    }
  }
  for (const fs::path& file : {job.settings.job_file, find_training_file(job).value_or("")}) {
    const auto is_file = [&](const char* name) {
      return fs::equivalent(file, path_ / name, ignored);
    };
    if (std::ranges::any_of(output_names(), is_file)) {
      return refusal(job.settings.cite("output_dir"), " holds ", file.string(),
                     ", which the run reads and would also write.\n  Choose another folder.");
    }
  }
  std::string problem;
  try {
    fs::create_directories(path_);
    set_earlier_run_aside(job, path_, log);
    problem = std::string(write_file(path_ / run_files::kMetrics, "").message());
  } catch (const fs::filesystem_error& error) {
    problem = error.code().message();
  }
  if (!problem.empty()) {
    return refusal(job.settings.cite("output_dir"), ": cannot write to ", path_.string(), ": ",
                   problem, ".\n  Choose a folder that you may write to.");
  }
  return absl::OkStatus();
}

absl::Status RunFolder::append(const char* file, const Json& line) const {
  return on_first_process([&] {
    return std::ofstream(path_ / file, std::ios::app) << to_text(line, -1) << std::flush
               ? absl::OkStatus()
               : failure((path_ / file).string(), ": could not add a line. Is the disk full?");
  });
}

absl::Status RunFolder::write(const char* file, const Json& object) const {
  return on_first_process([&] { return write_file(path_ / file, to_text(object, 2)); });
}

absl::Status RunFolder::write_model_config(Json config, ElementType precision) const {
  const char* half = precision == ElementType::kBfloat16 ? "bfloat16" : "float16";
  const char* type = precision == ElementType::kFloat32 ? "float32" : half;
  if (config.contains("dtype")) {
    config["dtype"] = type;
  }
  if (config.contains("torch_dtype") || !config.contains("dtype")) {
    config["torch_dtype"] = type;
  }
  return write(run_files::kConfig, config);
}

absl::Status RunFolder::copy_tokenizer(const fs::path& source) const {
  return on_first_process([&] { return copy_tokenizer_files(source, path_); });
}

}  // namespace lockstep

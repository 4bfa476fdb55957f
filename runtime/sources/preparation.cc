#include "runtime/sources/preparation.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "absl/strings/ascii.h"

#include "runtime/data/example_text.h"
#include "runtime/data/text_tools.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/file.h"
#include "runtime/sources/job_data.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

Json as_ids(const Row& item, bool is_document) {
  if (!item.pairs.empty()) {
    const auto& [prompt, chosen, rejected] = item.pairs.front();
    return {{"prompt_ids", prompt}, {"chosen_ids", chosen}, {"rejected_ids", rejected}};
  }
  if (!item.groups.empty()) {
    Json row = Json::parse(item.groups.front().record);
    row["prompt_ids"] = item.groups.front().prompt;
    return row;
  }
  const auto& [ids, labels] = item.examples.front();
  return is_document ? Json{{"input_ids", ids}} : Json{{"input_ids", ids}, {"labels", labels}};
}

// JSON Lines that appear only at commit().
class IdsFile {
 public:
  explicit IdsFile(fs::path path) : path_(std::move(path)) {}

  const fs::path& path() const { return path_; }
  bool has_rows() const { return file_ != nullptr; }

  absl::Status add(const Json& row) {
    if (!file_) {
      std::error_code ignored;
      fs::create_directories(path_.parent_path(), ignored);
      ASSIGN_OR_RETURN(file_, PendingFile::create(path_));
    }
    const std::string line = row.dump() + "\n";
    return file_->write_at(std::exchange(size_, size_ + std::ssize(line)), line.data(),
                           std::ssize(line));
  }

  absl::Status commit() { return file_->commit(); }

 private:
  fs::path path_;
  std::unique_ptr<PendingFile> file_;
  int64_t size_ = 0;
};

struct PartFile {
  const char* key;
  IdsFile file;
};

std::map<DataPart, PartFile> name_files(const fs::path& path) {
  const auto beside = [&](const char* part) {
    return IdsFile(fs::path(path).replace_extension(part + path.extension().string()));
  };
  std::map<DataPart, PartFile> files;
  files.emplace(DataPart::kTrain, PartFile{"train_dataset_path", IdsFile(path)});
  files.emplace(DataPart::kEvaluation, PartFile{"dev_dataset_path", beside(".dev")});
  files.emplace(DataPart::kTest, PartFile{"test_dataset_path", beside(".test")});
  return files;
}

// Whether it is empty, or starts with a line that as_ids() could have written, byte for byte.
bool is_earlier_result(const fs::path& path) {
  if (!is_file(path)) {
    return false;
  }
  std::ifstream file(path);
  if (file.peek() != '{') {
    return file.eof();
  }
  std::string line;
  std::getline(file, line);
  std::erase_if(line, [](char letter) {
    return absl::ascii_isdigit(letter) || letter == ',' || letter == '-';
  });
  return line == R"({"prompt_ids":[]"chosen_ids":[]"rejected_ids":[]})" ||
         line == R"({"input_ids":[]"labels":[]})" || line == R"({"input_ids":[]})";
}

absl::Status check_may_replace(const DataKeys& job, const fs::path& path,
                               std::vector<fs::path> inputs) {
  for (const std::string& named :
       {job.train_dataset_path, job.dev_dataset_path, job.test_dataset_path}) {
    inputs.push_back(find_input(job, named).value_or(""));
  }
  std::error_code ignored;
  const auto is_this = [&](const fs::path& input) { return fs::equivalent(input, path, ignored); };
  if (fs::exists(path, ignored) &&
      (std::ranges::any_of(inputs, is_this) || !is_earlier_result(path))) {
    return refusal(
        "command line: -o would replace ", path.string(),
        ", which the job names or which `lockstep prepare` did not write.\n  Name a new file.");
  }
  return absl::OkStatus();
}

// The keys that chose among the original rows must not apply a second time.
std::string keys_to_remove(const GivenKeys& job) {
  std::string flags;
  for (const char* key :
       {"dataset_name", "dataset_config", "dataset_train_split", "dataset_test_split", "dataset",
        "eval_dataset", "max_samples", "val_size"}) {
    absl::StrAppend(&flags, job.settings.has(key) ? absl::StrCat(" --", key, " null") : "");
  }
  return flags;
}

absl::Status commit_files(const KeyGroups<DataKeys, LossKeys>& job, const JobData& data,
                          std::map<DataPart, PartFile>& files, std::ostream& output) {
  std::erase_if(files, [](const auto& entry) { return !entry.second.file.has_rows(); });
  for (const auto& [part, named] : files) {
    RETURN_IF_ERROR(check_may_replace(job, named.file.path(), data.files));
  }
  std::string flags = "--task " + job.task;
  for (auto& [part, named] : files) {
    RETURN_IF_ERROR(named.file.commit());
    output << "Wrote " << named.file.path().string() << ".\n";
    absl::StrAppend(&flags, " --", named.key, " ", named.file.path().string());
  }
  output << "To train on that, give the job: " << flags << keys_to_remove(job) << "\n";
  return absl::OkStatus();
}

std::vector<Row> items_of(const Row& row) {
  if (!row.groups.empty()) {
    return {row};
  }
  std::vector<Row> items;
  items.reserve(row.pairs.size() + row.examples.size());
  for (const PreferencePair& pair : row.pairs) {
    items.push_back({.pairs = {pair}});
  }
  for (const Example& example : row.examples) {
    items.push_back({.examples = {example}});
  }
  return items;
}

absl::Status show_examples(const JobData& data, int64_t count, std::ostream& output) {
  const auto& other = data.evaluation ? data.evaluation : data.test;
  const Dataset& dataset = data.train ? *data.train : *other;
  // Rows of ids may have no tokenizer.
  const absl::StatusOr<TextTools> tools = TextTools::load(data.options);
  int64_t shown = 0;
  for (int64_t index = 0; index < dataset.size() && shown < count; ++index) {
    ASSIGN_OR_RETURN(const Row row, dataset.row(index));
    for (const Row& item : items_of(row)) {
      if (shown++ < count) {
        output << "Example " << shown << ":\n" << show_tokens(item, tools.ok() ? &*tools : nullptr);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status prepare_job_data(const Program& program, const PreparationOptions& options) {
  const KeyGroups<DataKeys, LossKeys> job = program.job;
  std::map<DataPart, PartFile> files = name_files(options.file);
  ObserverOfPart observers;
  if (!options.file.empty()) {
    RETURN_IF_ERROR(check_may_replace(job, options.file, {}));
    observers = [&](DataPart part) {
      return [&job, &file = files.at(part).file](const Row& item) {
        return file.add(as_ids(item, job.row_form == RowForm::kWindows));
      };
    };
  }
  ASSIGN_OR_RETURN(const JobData data, load_job_data(program, observers, options.progress));
  options.output << data.report;
  RETURN_IF_ERROR(options.shown > 0 ? show_examples(data, options.shown, options.output)
                                    : absl::OkStatus());
  return observers ? commit_files(job, data, files, options.output) : absl::OkStatus();
}

}  // namespace lockstep

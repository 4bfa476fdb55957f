// Prints the pairs or examples of a data set as JSON Lines of token ids, for comparison with other
// tools.
#include <iostream>
#include <limits>
#include <map>
#include <string>

#include "absl/strings/numbers.h"

#include "runtime/data/dataset.h"
#include "runtime/io/file.h"
#include "runtime/io/hub.h"
#include "runtime/io/json.h"

namespace lockstep {
namespace {

constexpr const char* kUsage =
    "usage: dump_rows PATH [--task dpo|sft|pretrain] [--tokenizer PATH_OR_HUB_NAME]\n"
    "                 [--model_type NAME] [--chat_template NAME_OR_FILE] [--date DAY]\n"
    "                 [--row_length N] [--prompt_limit N] [--packing none|in_order|greedy]";

absl::StatusOr<std::filesystem::path> locate_tokenizer(const std::string& name) {
  std::error_code ignored;
  if (std::filesystem::exists(name, ignored)) {
    return name;
  }
  return fetch_from_hub(name, ModelPart::kTokenizer);
}

bool set_option(const std::string& key, const std::string& value, DataOptions& options) {
  const std::map<std::string, Packing> packings = {
      {"none", Packing::kNone}, {"in_order", Packing::kInOrder}, {"greedy", Packing::kGreedy}};
  if (key == "--row_length") {
    return absl::SimpleAtoi(value, &options.row_length) && options.row_length >= 2;
  }
  if (key == "--prompt_limit") {
    return absl::SimpleAtoi(value, &options.prompt_limit) && options.prompt_limit >= 1;
  }
  if (key == "--tokenizer") {
    options.find_tokenizer = [name = value] { return locate_tokenizer(name); };
  } else if (key == "--model_type") {
    options.model_type = value;
  } else if (key == "--chat_template") {
    options.chat_template = value;
    options.text.template_source = is_file(value) ? read_text_file(value).value_or("") : "";
  } else if (key == "--date") {
    options.text.date = value;
  } else if (key == "--packing" && packings.contains(value)) {
    options.packing = packings.at(value);
  } else {
    return false;
  }
  return true;
}

absl::StatusOr<std::unique_ptr<Dataset>> load(const std::string& task, const std::string& path,
                                              const DataOptions& options) {
  if (task == "dpo") {
    return load_preference_dataset(path, options);
  }
  if (task == "sft") {
    return load_instruction_dataset(path, options);
  }
  if (task != "pretrain") {
    return refusal(kUsage);
  }
  ASSIGN_OR_RETURN(CorpusSplits splits, load_corpus({{.path = path}}, {1, 0, 0}, options));
  return std::move(splits.train);
}

void print(const Row& row) {
  for (const PreferencePair& pair : row.pairs) {
    std::cout << Json{{"prompt_ids", pair.prompt},
                      {"chosen_ids", pair.chosen},
                      {"rejected_ids", pair.rejected}}
              << '\n';
  }
  for (const Example& example : row.examples) {
    std::cout << Json{{"input_ids", example.ids}, {"labels", example.labels}} << '\n';
  }
}

absl::Status dump_rows(const std::vector<std::string>& arguments) {
  if (arguments.size() % 2 != 1) {
    return refusal(kUsage);
  }
  constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();
  DataOptions options{
      .vocabulary_size = kNoLimit, .row_length = kNoLimit, .prompt_limit = kNoLimit};
  options.show_progress = [](const std::string& line) { std::cerr << line << '\n'; };
  std::string task = "dpo";
  for (size_t index = 1; index < arguments.size(); index += 2) {
    if (arguments[index] == "--task") {
      task = arguments[index + 1];
    } else if (!set_option(arguments[index], arguments[index + 1], options)) {
      return refusal(kUsage);
    }
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Dataset> data, load(task, arguments[0], options));
  std::cerr << data->report() << '\n';
  for (int64_t index = 0; index < data->size(); ++index) {
    ASSIGN_OR_RETURN(const Row row, data->row(index));
    print(row);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep

// NOLINTNEXTLINE(bugprone-exception-escape): lists of integers always print.
int main(int count, char** arguments) {
  const absl::Status status = lockstep::dump_rows({arguments + 1, arguments + count});
  if (!status.ok()) {
    std::cerr << status.message() << '\n';
  }
  return lockstep::exit_status(status);
}

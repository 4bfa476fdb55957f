#include "runtime/weights/carried_files.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

#include "runtime/io/file.h"
#include "runtime/io/hub_client.h"
#include "runtime/job/known_models.h"
#include "runtime/job/model_source.h"
#include "runtime/text/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kGenerationFile[] = "generation_config.json";
constexpr char kMoreTemplatesFolder[] = "additional_chat_templates";
// Lockstep does not read this older form of a vocabulary.
constexpr const char* kOldVocabularyFiles[] = {"vocab.json", "merges.txt"};
constexpr size_t kMostModules = 100;

// A model's or a tokenizer's files, in a folder or on the hub.
class Owner {
 public:
  explicit Owner(fs::path folder) : folder_(std::move(folder)) {}
  Owner(const ModelKeys& job, const std::string& name) {
    if (const std::optional<fs::path> found = find_input(job, name)) {
      folder_ = tokenizer_folder(*found);
    } else {
      hub_.emplace(name, revision_of(job, name));
    }
  }

  // After one failure the hub is not asked again, as each would take as long.
  std::optional<fs::path> find(const std::string& file) {
    if (hub_ && failure_.ok()) {
      failure_ = hub_->fetch(file).status();
    }
    const fs::path path = (hub_ ? hub_->cache().snapshot() : folder_) / file;
    return is_file(path) ? std::optional(path) : std::nullopt;
  }

  const absl::Status& failure() const { return failure_; }

 private:
  fs::path folder_;
  std::optional<HubClient> hub_;
  absl::Status failure_;
};

// Null if it cannot be read: whoever needs the file reports that.
Json json_in(const fs::path& file) {
  const absl::StatusOr<JsonDocument> document = read_json_document(file);
  return document.ok() ? document->object : Json();
}

bool is_module_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '_';
  });
}

// Each is "module.Class". With "owner/model--" in front, transformers fetches it from there.
std::vector<std::string> modules_in_auto_map(const Json& config) {
  std::vector<std::string> modules;
  for (const Json& classes : member(config, "auto_map")) {
    // A tokenizer has a list of two. Iterating over a string gives that string.
    for (const Json& name : classes) {
      const std::string text = name.is_string() ? name.get<std::string>() : "";
      modules.push_back(text.substr(0, text.rfind('.')));
    }
  }
  return modules;
}

// transformers refuses a module unless all that it has in `from .name import` lie beside it.
std::vector<std::string> modules_imported_by(const fs::path& file) {
  std::vector<std::string> modules;
  const std::string source = read_file(file).value_or("");
  for (const absl::string_view line : absl::StrSplit(source, '\n')) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.size() > 2 && words[0] == "from" && words[1].starts_with('.')) {
      modules.push_back(words[1].substr(1));
    }
  }
  return modules;
}

// Returns the names of the files that the owner lacks.
std::vector<std::string> add_code(const Json& config, Owner& owner, CarriedFiles& files) {
  std::vector<std::string> missing;
  std::set<std::string> seen;
  for (std::vector<std::string> open = modules_in_auto_map(config); !open.empty();) {
    const std::string module = open.back();
    open.pop_back();
    if (!is_module_name(module) || !seen.insert(module).second) {
      continue;
    }
    const std::string name = module + ".py";
    if (const auto file = seen.size() <= kMostModules ? owner.find(name) : std::nullopt) {
      files.by_name[name] = *file;
      std::ranges::copy(modules_imported_by(*file), std::back_inserter(open));
    } else {
      missing.push_back(name);
    }
  }
  return missing;
}

// Only what is there already, as that is what the run's text was read with.
void add_tokenizer(CarriedFiles& files) {
  const fs::path folder = tokenizer_folder(files.tokenizer);
  std::vector<std::string> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  std::erase(names, kGenerationFile);
  if (is_file(files.tokenizer)) {
    std::erase(names, "tokenizer.json");
    std::erase(names, "tokenizer.model");
    const bool is_json = files.tokenizer.extension() == ".json";
    files.by_name[is_json ? "tokenizer.json" : "tokenizer.model"] = files.tokenizer;
  } else {
    std::ranges::copy(kOldVocabularyFiles, std::back_inserter(names));
  }
  std::error_code error;
  for (fs::directory_iterator entry(folder / kMoreTemplatesFolder, error), end;
       !error && entry != end; entry.increment(error)) {
    names.push_back(kMoreTemplatesFolder / entry->path().filename());
  }
  for (const std::string& name : names) {
    if (is_file(folder / name)) {
      files.by_name[name] = folder / name;
    }
  }
}

std::vector<std::string> add_tokenizer_files(Owner& owner, CarriedFiles& files) {
  add_tokenizer(files);
  // It may list more added tokens than json_in() takes keys.
  const SortedJson config =
      read_sorted_json(tokenizer_folder(files.tokenizer) / "tokenizer_config.json")
          .value_or(nullptr);
  return add_code({{"auto_map", Json(member(config, "auto_map"))}}, owner, files);
}

std::vector<std::string> add_model_files(const Json& config, Owner& owner, CarriedFiles& files) {
  if (const std::optional<fs::path> file = owner.find(kGenerationFile)) {
    files.by_name[kGenerationFile] = *file;
  }
  return add_code(config, owner, files);
}

void warn(const std::string& name, const Owner& owner, const std::vector<std::string>& missing,
          std::ostream& log) {
  if (!owner.failure().ok()) {
    log << "warning: the saved model may lack files of " << name << " that transformers reads.\n  "
        << owner.failure().message() << "\n";
  }
  for (const std::string& file : missing) {
    log << "warning: the saved model lacks " << file << ", which the auto_map of " << name
        << " needs. Copy it there for transformers.\n";
  }
}

}  // namespace

absl::Status CarriedFiles::copy_to(const fs::path& folder) const {
  for (const auto& [name, source] : by_name) {
    std::error_code ignored;  // Writing the file reports it.
    fs::create_directories((folder / name).parent_path(), ignored);
    ASSIGN_OR_RETURN(const std::string contents, read_file(source));
    RETURN_IF_ERROR(write_file(folder / name, contents));
  }
  return absl::OkStatus();
}

absl::StatusOr<CarriedFiles> find_carried_files(const KeyGroups<ModelKeys, RunKeys>& job,
                                                std::ostream& log) {
  if (!job.do_train) {
    return CarriedFiles();
  }
  const std::string& own = job.tokenizer_name_or_path;
  const std::string& tokenizer_name = own.empty() ? job.model_name_or_path : own;
  CarriedFiles files;
  if (const absl::StatusOr<fs::path> found = find_model(job, ModelPart::kTokenizer); found.ok()) {
    files.tokenizer = *found;
    Owner tokenizer(job, tokenizer_name);
    warn(tokenizer_name, tokenizer, add_tokenizer_files(tokenizer, files), log);
  } else if (is_hub_name(tokenizer_name)) {
    log << "warning: the model is saved without a tokenizer, which this data does not need.\n  "
        << found.status().message() << "\n";
  } else {
    return found.status();
  }
  // Only a model whose shape is built in can have got this far without its config.json.
  const absl::StatusOr<fs::path> folder = find_model(job, ModelPart::kConfig);
  if (!folder.ok()) {
    log << "warning: the saved config.json has only the shape of " << job.model_name_or_path
        << ", as its own could not be had.\n";
    return files;
  }
  Owner model(job, job.model_name_or_path);
  const Json config = json_in(*folder / "config.json");
  warn(job.model_name_or_path, model, add_model_files(config, model, files), log);
  return files;
}

CarriedFiles carried_files_in(const fs::path& folder, const Json& model_config) {
  CarriedFiles files = {.tokenizer = folder};
  Owner owner(folder);
  add_tokenizer_files(owner, files);
  add_model_files(model_config, owner, files);
  return files;
}

Json completed_config(const ModelKeys& job, const Json& model_config) {
  const std::string& name = job.model_name_or_path;
  if (known_model_config(name).empty() || find_input(job, name)) {
    return model_config;
  }
  const HubClient hub(name, revision_of(job, name));
  Json config = json_in(hub.cache().snapshot() / "config.json");
  config.update(model_config);
  return config;
}

}  // namespace lockstep

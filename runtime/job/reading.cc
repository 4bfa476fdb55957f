#include "runtime/job/reading.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

#include "common/suggest.h"
#include "runtime/io/file.h"
#include "runtime/io/json_syntax.h"
#include "runtime/io/text_stream.h"
#include "runtime/job/keys.h"
#include "runtime/job/translations.h"
#include "runtime/job/values.h"
#include "runtime/job/yaml.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFaults = 40;
constexpr size_t kLongestJobBytes = size_t{4} << 20;
constexpr size_t kMostKeys = 2'000;

absl::Status refuse_unknown(const Setting& setting) {
  const std::optional<std::string> meant =
      near_word(absl::AsciiStrToLower(setting.spelling), all_key_names());
  return refusal(setting.place, ": unknown key ", excerpt(setting.spelling), ".\n  ",
                 meant ? absl::StrCat("Did you mean ", *meant, "?") : "Remove it.",
                 " `lockstep keys` lists them all.");
}

// None of these is used, and a plan, which is passed around, stores the job.
bool is_secret(const std::string& key) {
  return key == "env" ||
         std::ranges::any_of(std::array{"hub_token", "aistudio_token", "_api_key", "_secret",
                                        "_webhook_url", "_proxy"},
                             [&](const char* ending) { return key.ends_with(ending); });
}

// The keys of one source: a file, or the command line.
class Source {
 public:
  Source(fs::path job_folder, Faults& faults)
      : job_folder_(std::move(job_folder)), faults_(faults) {}

  void add(const Setting& setting, bool is_implied = false) {
    if (faults_.is_full()) {
      return;
    }
    const auto all = translations();
    const auto found = std::ranges::find(all, setting.spelling, &Translation::name);
    if (found == all.end()) {
      keep(setting, is_implied);
    } else if (setting.value.is_null()) {
      keep({found->main_key, nullptr, setting.place}, is_implied);
    } else {
      translate(*found, setting);
    }
  }

  std::map<std::string, Setting> given;
  std::map<std::string, Setting> implied;

 private:
  void translate(const Translation& translation, const Setting& setting) {
    const auto keys = translation.translate(setting.value, job_folder_);
    if (!keys.ok()) {
      faults_.add(refusal(cite(setting), keys.status().message()));
      return;
    }
    for (const Meant& meant : *keys) {
      if (meant.key == setting.spelling) {
        keep({meant.key, meant.value, setting.place}, meant.is_implied);
      } else {
        add({meant.key, meant.value, absl::StrCat(setting.place, ": ", setting.spelling)},
            meant.is_implied);
      }
    }
  }

  void keep(Setting setting, bool is_implied) {
    const std::optional<std::string> key = canonical_key(setting.spelling);
    if (!key) {
      faults_.add(refuse_unknown(setting));
      return;
    }
    if (is_secret(*key) && !setting.value.is_null()) {
      setting.value = "(left out)";
    }
    Setting& earlier = (is_implied ? implied : given).try_emplace(*key, setting).first->second;
    if (earlier.value.is_null()) {
      earlier = setting;
    } else if (!is_implied && !setting.value.is_null() && !agree(earlier.value, setting.value)) {
      faults_.add(refusal(cite(setting), " disagrees with ", cite(earlier),
                          ", which means the same.\n  Keep one of the two."));
    }
  }

  fs::path job_folder_;
  Faults& faults_;
};

std::vector<Setting> settings_in(const std::vector<std::string>& arguments, Faults& faults) {
  const auto is_flag = [](const std::string& text) { return text.starts_with("--"); };
  std::vector<Setting> settings;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& argument = arguments[index];
    if (!is_flag(argument)) {
      faults.add(refusal(kCommandLine, ": ", excerpt(argument),
                         " is not expected here.\n  Job keys follow the file as --key value."));
      continue;
    }
    const size_t equals = argument.find('=');
    Setting setting = {argument.substr(2, equals - 2), true, kCommandLine};
    std::ranges::replace(setting.spelling, '-', '_');
    if (equals != std::string::npos) {
      setting.value = argument.substr(equals + 1);
    } else if (index + 1 < arguments.size() && !is_flag(arguments[index + 1])) {
      setting.value = arguments[++index];
    }
    if (setting.value == "null") {
      setting.value = nullptr;
    }
    std::erase_if(settings, [&](const Setting& old) { return old.spelling == setting.spelling; });
    settings.push_back(std::move(setting));
  }
  return settings;
}

absl::StatusOr<std::string> read_job_text(const fs::path& file) {
  ASSIGN_OR_RETURN(TextStream stream, TextStream::open(file));
  std::string text;
  while (text.size() <= kLongestJobBytes) {
    ASSIGN_OR_RETURN(const std::string piece, stream.take_untouched_piece());
    if (piece.empty()) {
      return text;
    }
    text += piece;
  }
  return refusal(file.string(), ": is past a job's limit of ", kLongestJobBytes >> 20,
                 " MiB.\n  Check that this file is a job.");
}

// A file without a telling name, such as a pipe, is JSON if it starts like it.
absl::StatusOr<JsonDocument> read_document(const fs::path& file) {
  ASSIGN_OR_RETURN(const std::string text, read_job_text(file));
  const std::string ending = absl::AsciiStrToLower(file.extension().string());
  const bool is_yaml =
      ending == ".yaml" || ending == ".yml" ||
      (ending != ".json" && absl::StripLeadingAsciiWhitespace(text).substr(0, 1) != "{");
  if (is_yaml) {
    return parse_yaml_document(text, file.string());
  }
  RETURN_IF_ERROR(check_json_width(text, file.string(), kMostKeys));
  return parse_json_document(text, file.string());
}

// The first source wins, and what any gives wins over what any implies.
std::map<std::string, Setting> combine(std::initializer_list<const Source*> sources) {
  std::map<std::string, Setting> all;
  for (const Source* source : sources) {
    all.insert(source->given.begin(), source->given.end());
  }
  const auto is_on = [&](const char* key) {
    return all.contains(key) && as_boolean(all.at(key).value) == true;
  };
  for (const Source* source : sources) {
    for (const auto& [key, setting] : source->implied) {
      const bool is_second_precision =
          (key == "bf16" || key == "fp16") && (is_on("bf16") || is_on("fp16"));
      if (!is_second_precision) {
        all.emplace(key, setting);
      }
    }
  }
  return all;
}

}  // namespace

void Faults::add(const absl::Status& status) {
  if (!status.ok() && !is_full()) {
    messages_.emplace_back(status.message());
  }
}

bool Faults::is_full() const { return messages_.size() == kMostFaults; }

absl::Status Faults::status() const {
  if (messages_.empty()) {
    return absl::OkStatus();
  }
  return refusal(absl::StrJoin(messages_, "\n"), is_full() ? "\nThere may be more." : "");
}

absl::StatusOr<Reading> read_written_job(const fs::path& file,
                                         const std::vector<std::string>& arguments) {
  ASSIGN_OR_RETURN(const JsonDocument document, read_document(with_home_folder(file)));
  std::error_code ignored;
  Reading reading = {{fs::absolute(document.name, ignored), document.name, {}}};
  const fs::path folder = reading.settings.job_file.parent_path();
  const std::vector<Setting> overrides = settings_in(arguments, reading.faults);
  Source from_file(folder, reading.faults);
  for (const auto& [spelling, value] : document.object.items()) {
    // What is overridden need not be usable.
    if (std::ranges::count(overrides, spelling, &Setting::spelling) == 0) {
      from_file.add({spelling, value, document.place(spelling)});
    }
  }
  // Python writes null for an argument that was left alone.
  std::erase_if(from_file.given, [](const auto& entry) { return entry.second.value.is_null(); });
  Source from_arguments(folder, reading.faults);
  for (const Setting& setting : overrides) {
    const bool removes_unknown = setting.value.is_null() && !canonical_key(setting.spelling) &&
                                 document.object.contains(setting.spelling);
    if (!removes_unknown) {
      from_arguments.add(setting);
    }
  }
  reading.settings.by_key = combine({&from_arguments, &from_file});
  return reading;
}

Reading read_arguments(const std::vector<std::string>& arguments) {
  Reading reading;
  Source source({}, reading.faults);
  for (const Setting& setting : settings_in(arguments, reading.faults)) {
    source.add(setting);
  }
  reading.settings.by_key = combine({&source});
  return reading;
}

}  // namespace lockstep

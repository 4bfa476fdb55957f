#include "runtime/job/keys.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "runtime/job/generation_keys.h"
#include "runtime/job/key_table.h"
#include "runtime/job/lora_keys.h"
#include "runtime/job/translations.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

template <typename Key>
const Key* find_key(std::span<const Key> keys, const std::string& name) {
  const auto found = std::ranges::find(keys, name, &Key::name);
  return found == keys.end() ? nullptr : &*found;
}

bool matches(std::span<const char* const> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return name == pattern || (pattern.starts_with('*') && name.ends_with(pattern.substr(1))) ||
           (pattern.ends_with('*') && name.starts_with(pattern.substr(0, pattern.size() - 1)));
  });
}

// A program may register tasks after the table has been made.
std::vector<std::string> choices_of(const SupportedKey& key) {
  return key.field == SupportedKey::Field(&Job::task) ? task_names() : key.choices;
}

std::string list_choices(const std::vector<std::string>& choices) {
  return absl::StrJoin(choices, ", ", [](std::string* out, const std::string& choice) {
    absl::StrAppend(out, "\"", choice, "\"");
  });
}

// Each sets the field, or returns what the value should have been.
using Expectation = std::optional<std::string>;

Expectation read_value(const SupportedKey& /*key*/, const Json& value, bool& field) {
  const std::optional<bool> parsed = as_boolean(value);
  field = parsed.value_or(field);
  return parsed ? Expectation() : "true or false";
}

template <typename Number>
Expectation read_in_range(std::optional<Number> parsed, NumberRange range, const char* kind,
                          Number& field) {
  if (!parsed || *parsed < range.lowest || *parsed > range.highest) {
    return absl::StrFormat("%s from %.16g to %.16g", kind, range.lowest, range.highest);
  }
  field = *parsed;
  return std::nullopt;
}

Expectation read_value(const SupportedKey& key, const Json& value, int64_t& field) {
  // It stands in until the run knows its length: see with_intervals_in_steps().
  if (std::ranges::count(kIntervalKeys, std::string_view(key.name), &IntervalKey::name) != 0 &&
      as_share(value)) {
    field = 1;
    return std::nullopt;
  }
  // Where -1 stands for "not given", 0 is a mistake.
  if (key.range.lowest < 0 && as_integer(value).value_or(0) == 0) {
    return "a positive whole number, or -1";
  }
  return read_in_range(as_integer(value), key.range, "a whole number", field);
}

Expectation read_value(const SupportedKey& key, const Json& value, double& field) {
  return read_in_range(as_number(value), key.range, "a number", field);
}

bool names_a_path(std::string_view key) {
  return key.ends_with("_path") || key.ends_with("_dir") || key == "dataset_name" ||
         key == "chat_template" || key == "cluster";
}

Expectation read_value(const SupportedKey& key, const Json& given, std::string& field) {
  // A YAML library that the job went through may have taken `no` for false, or a name for a number.
  Json value = given == false && std::ranges::count(key.choices, "no") != 0 ? Json("no") : given;
  if (value.is_number()) {
    value = value.dump();
  }
  const std::vector<std::string> choices = choices_of(key);
  const auto is_value = [&](const std::string& choice) { return value == choice; };
  if (!choices.empty() && std::ranges::none_of(choices, is_value)) {
    return "one that this version has: " + list_choices(choices);
  }
  if (!value.is_string()) {
    return "a text in quotes";
  }
  field = names_a_path(key.name) ? with_home_folder(value) : value.get<std::string>();
  return std::nullopt;
}

Expectation read_value(const SupportedKey& key, const Json& value,
                       std::vector<std::string>& field) {
  if (key.field == SupportedKey::Field(&Job::lora_target_modules)) {
    field = as_module_patterns(value);
    return value.is_string() || value.is_array() ? Expectation() : "a list of modules' names";
  }
  if (key.field == SupportedKey::Field(&Job::reward_funcs)) {
    const bool is_list = value.is_array() && std::ranges::all_of(value, &Json::is_string);
    field = is_list ? value.get<std::vector<std::string>>() : as_words(value);
    return is_list || value.is_string() ? Expectation() : "a list of functions' names";
  }
  field = as_boolean(value) == false ? std::vector<std::string>() : as_words(value);
  for (std::string& word : field) {
    absl::AsciiStrToLower(&word);
  }
  return std::nullopt;
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value, ByteCount& field) {
  field.bytes = as_bytes(value).value_or(0);
  return field.bytes > 0 ? Expectation() : "a size, such as \"40GiB\" or a count of bytes";
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value, FlagOrPath& field) {
  const std::optional<bool> flag = as_boolean(value);
  field = {flag.value_or(true), !flag && value.is_string() ? with_home_folder(value) : ""};
  return flag || value.is_string() ? Expectation() : "true, false or a path";
}

Expectation read_value(const SupportedKey& key, const Json& value, Json& field) {
  field = value;
  const bool may_be_auto = key.name == std::string_view("parallelize");
  if (may_be_auto && value == "auto") {
    return std::nullopt;
  }
  if (value.is_string()) {
    const auto parsed = parse_json_document(value.get<std::string>(), "its line");
    if (!parsed.ok()) {
      const std::string fault(parsed.status().message());
      return absl::StrCat("a JSON object. In ", fault.substr(0, fault.find(".\n")));
    }
    field = parsed->object;
  }
  return field.is_object() ? Expectation()
                           : absl::StrCat("a JSON object", may_be_auto ? ", or auto" : "");
}

// On the command line a list is written as [0, 1] or as 0,1.
Json as_list(const Json& value) {
  if (value.is_string()) {
    return std::vector<std::string>(
        absl::StrSplit(value.get<std::string>(), absl::ByAnyChar("[], "), absl::SkipEmpty()));
  }
  return value.is_array() ? value : Json::array({value});
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value,
                       std::vector<int64_t>& field) {
  for (const Json& element : as_list(value)) {
    field.push_back(as_integer(element).value_or(-1));
    if (field.back() < 0) {
      return "a list of whole numbers from 0, such as [0, 1]";
    }
  }
  return std::nullopt;
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value, std::vector<double>& field) {
  for (const Json& element : as_list(value)) {
    const std::optional<double> number = as_number(element);
    if (!number) {
      return "a list of numbers, such as [1, 0.5]";
    }
    field.push_back(*number);
  }
  return std::nullopt;
}

absl::Status check_feature_is_off(const LackingKey& key, const Settings& settings) {
  const Json& value = settings.by_key.at(key.name).value;
  // PaddleNLP has a switch for the noise, where transformers has only its size.
  const bool has_switch =
      key.name == std::string_view("neftune_noise_alpha") && settings.has("neftune");
  if (has_switch || std::ranges::any_of(key.neutral_values, [&](const Json& neutral) {
        return agree(value, neutral);
      })) {
    return absl::OkStatus();
  }
  const Json& off = key.neutral_values.front();
  return refusal(settings.cite(key.name), " asks for ", key.feature,
                 ", which this version lacks.\n  Remove the key",
                 off.is_null() ? "" : ", or set it to " + excerpt(off), ".");
}

absl::Status set_member(const MemberKey& key, const GivenKeys& job, Json& object) {
  Json value = job.settings.by_key.at(key.name).value;
  if (key.field == &Job::chat_template_kwargs) {
    const std::optional<bool> flag = as_boolean(value);
    if (!flag) {
      return refusal(job.settings.cite(key.name), " cannot be used.\n  Set it to true or false.");
    }
    value = *flag;
  }
  if (const Json& earlier = member(object, key.name);
      !earlier.is_null() && !agree(earlier, value)) {
    return refusal(job.settings.cite(key.name), " disagrees with ", job.settings.cite(key.object),
                   ".\n  Keep one of the two.");
  }
  if (object.is_null() || object.is_object()) {
    object[key.name] = std::move(value);
  }
  return absl::OkStatus();
}

std::string default_text(const SupportedKey& key) {
  const auto show = [&]<typename Field>(const Field& field) -> std::string {
    if constexpr (std::is_same_v<Field, std::string>) {
      return field;
    } else if constexpr (std::is_same_v<Field, bool>) {
      return field ? "true" : "false";
    } else if constexpr (std::is_arithmetic_v<Field>) {
      return field < key.range.lowest ? "" : absl::StrCat(field);
    } else {
      return "";
    }
  };
  const Job defaults;
  return std::visit([&](auto member) { return show(defaults.*member); }, key.field);
}

std::string quoted(std::span<const char* const> names) {
  return absl::StrCat("`", absl::StrJoin(names, "`, `"), "`");
}

std::string describe_translations() {
  std::string text =
      "\nThese keys of other tools stand for ours:\n\n| Key | Stands for |\n|---|---|\n";
  for (const Translation& key : translations()) {
    if (*key.meaning != '\0') {
      absl::StrAppend(&text, "| `", key.name, "` | ", key.meaning, " |\n");
    }
  }
  for (const MemberKey& key : member_keys()) {
    absl::StrAppend(&text, "| `", key.name, "` | The same name in `", key.object, "`. |\n");
  }
  return text;
}

std::string describe_lacking_keys() {
  std::string text =
      "\nThese keys are accepted only with a value that leaves their feature off:\n\n"
      "| Key | Value | Otherwise it asks for |\n|---|---|---|\n";
  const auto end_of_row = [](const LackingKey& key) {
    return absl::StrCat(" | `", excerpt(key.neutral_values.front()), "` | ", key.feature, " |\n");
  };
  const std::span<const LackingKey> keys = lacking_keys();
  std::vector<const char*> names;
  for (size_t index = 0; index < keys.size(); ++index) {
    names.push_back(keys[index].name);
    if (index + 1 == keys.size() || end_of_row(keys[index + 1]) != end_of_row(keys[index])) {
      absl::StrAppend(&text, "| ", quoted(names), end_of_row(keys[index]));
      names.clear();
    }
  }
  return text;
}

std::string describe_unused_keys() {
  std::string text =
      "\nThese keys are not used, and get a note that says why:\n\n| Key | Note |\n|---|---|\n";
  for (const IdleKeys& group : idle_keys()) {
    absl::StrAppend(&text, "| ", quoted(group.patterns), " | ", group.reason, " |\n");
  }
  return absl::StrCat(text,
                      "\nThese keys cannot change a result. They are accepted and listed once: ",
                      quoted(inert_keys()), ".\n");
}

}  // namespace

std::string cite(const Setting& setting) {
  // The command line gives only strings, and quotes around a number would confuse.
  const std::string value = excerpt(setting.value);
  const bool is_bare = setting.place == kCommandLine && value.size() > 2 && value.back() == '"';
  return absl::StrCat(setting.place, ": ", setting.spelling, " ",
                      is_bare ? value.substr(1, value.size() - 2) : value);
}

std::string why_idle(const std::string& key) {
  for (const IdleKeys& group : idle_keys()) {
    if (matches(group.patterns, key)) {
      return group.reason;
    }
  }
  return "";
}

bool is_inert_key_of_transformers(const std::string& key) {
  return matches(inert_keys_of_transformers(), key);
}

std::optional<std::string> canonical_key(const std::string& spelling) {
  for (const auto& [alias, name] : key_aliases()) {
    if (spelling == alias) {
      return name;
    }
  }
  const bool is_known = find_key(supported_keys(), spelling) != nullptr ||
                        find_key(lacking_keys(), spelling) != nullptr ||
                        find_key(member_keys(), spelling) != nullptr ||
                        find_key<ConfigFlag>(kConfigFlags, spelling) != nullptr ||
                        find_key(translations(), spelling) != nullptr ||
                        matches(inert_keys(), spelling) || !why_idle(spelling).empty();
  return is_known ? std::optional(spelling) : std::nullopt;
}

std::vector<std::string> all_key_names() {
  std::vector<std::string> names(inert_keys().begin(), inert_keys().end());
  const auto out = std::back_inserter(names);
  std::ranges::transform(supported_keys(), out, &SupportedKey::name);
  std::ranges::transform(lacking_keys(), out, &LackingKey::name);
  std::ranges::transform(key_aliases(), out, [](const auto& alias) { return alias.first; });
  std::ranges::transform(translations(), out, &Translation::name);
  std::ranges::transform(member_keys(), out, &MemberKey::name);
  std::ranges::transform(kConfigFlags, out, &ConfigFlag::name);
  for (const IdleKeys& group : idle_keys()) {
    std::ranges::copy(group.patterns, out);
  }
  std::erase_if(names, [](const std::string& name) { return name.find('*') != std::string::npos; });
  return names;
}

absl::Status apply_key(const std::string& key, Job& job) {
  if (const LackingKey* lacking = find_key(lacking_keys(), key)) {
    return check_feature_is_off(*lacking, job.settings);
  }
  if (const MemberKey* member = find_key(member_keys(), key)) {
    return set_member(*member, job, job.*member->field);
  }
  if (find_key<ConfigFlag>(kConfigFlags, key) != nullptr) {
    return as_boolean(job.settings.by_key.at(key).value).has_value()
               ? absl::OkStatus()
               : refusal(job.settings.cite(key), " cannot be used.\n  Set it to true or false.");
  }
  const SupportedKey* supported = find_key(supported_keys(), key);
  if (why_idle(key) == kGenerationIsOff &&
      (supported == nullptr || !asks_for_generation(job.settings))) {
    job.inert_keys.push_back(key);
    return check_unused_generation_key(key, job.settings);
  }
  const bool needs_lora = why_idle(key) == kLoraIsOff;
  const bool has_lora = asks_for_lora(job.settings);
  if (supported == nullptr || (needs_lora && !has_lora)) {
    job.inert_keys.push_back(key);
    return needs_lora && has_lora ? check_lora_variant(key, job.settings) : absl::OkStatus();
  }
  const Json& value = job.settings.by_key.at(key).value;
  const Expectation expected = std::visit(
      [&](auto member) { return read_value(*supported, value, job.*member); }, supported->field);
  if (expected) {
    return refusal(job.settings.cite(key), " cannot be used.\n  Set it to ", *expected, ".");
  }
  return absl::OkStatus();
}

bool shapes_the_plan(const std::string& key) {
  const SupportedKey* supported = find_key(supported_keys(), key);
  return supported != nullptr && supported->binding == Binding::kCompile;
}

Json value_in(const Job& job, const std::string& key) {
  const auto read = [&]<typename Field>(Field Job::* member) -> Json {
    if constexpr (std::is_same_v<Field, ByteCount>) {
      return (job.*member).bytes;
    } else if constexpr (std::is_same_v<Field, FlagOrPath>) {
      return {(job.*member).flag, (job.*member).path};
    } else {
      return job.*member;
    }
  };
  return std::visit(read, find_key(supported_keys(), key)->field);
}

std::string describe_keys() {
  std::string text = "| Key | Default | Fixed by `compile` | Meaning |\n|---|---|---|---|\n";
  for (const SupportedKey& key : supported_keys()) {
    std::string names = absl::StrCat("`", key.name, "`");
    for (const auto& [alias, name] : key_aliases()) {
      absl::StrAppend(&names, std::string(name) == key.name ? absl::StrCat(", `", alias, "`") : "");
    }
    const std::vector<std::string> choices = choices_of(key);
    absl::StrAppend(&text, "| ", names, " | ", default_text(key), " | ",
                    key.binding == Binding::kCompile ? "yes" : "", " | ", key.meaning,
                    choices.empty() ? "" : " One of " + list_choices(choices) + ".", " |\n");
  }
  for (const ConfigFlag& key : kConfigFlags) {
    absl::StrAppend(&text, "| `", key.name, "` |  | yes | ", key.meaning, " |\n");
  }
  return text + describe_translations() + describe_lacking_keys() + describe_unused_keys();
}

}  // namespace lockstep

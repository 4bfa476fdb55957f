#include "runtime/job/keys.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "runtime/job/key_table.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

template <typename Key>
const Key* find_key(std::span<const Key> keys, const std::string& name) {
  const auto found = std::ranges::find(keys, name, &Key::name);
  return found == keys.end() ? nullptr : &*found;
}

bool is_inert(const std::string& name) {
  return std::ranges::any_of(inert_keys(), [&](std::string_view pattern) {
    return name == pattern || (pattern.starts_with('*') && name.ends_with(pattern.substr(1))) ||
           (pattern.ends_with('*') && name.starts_with(pattern.substr(0, pattern.size() - 1)));
  });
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
  // Where -1 stands for "not given", 0 is a mistake.
  if (key.range.lowest < 0 && as_integer(value).value_or(0) == 0) {
    return "a positive whole number, or -1";
  }
  return read_in_range(as_integer(value), key.range, "a whole number", field);
}

Expectation read_value(const SupportedKey& key, const Json& value, double& field) {
  return read_in_range(as_number(value), key.range, "a number", field);
}

Expectation read_value(const SupportedKey& key, const Json& value, std::string& field) {
  const auto is_value = [&](const std::string& choice) { return value == choice; };
  if (!key.choices.empty() && std::ranges::none_of(key.choices, is_value)) {
    return "one that this version has: " + list_choices(key.choices);
  }
  if (!value.is_string()) {
    return "a text in quotes";
  }
  field = value.get<std::string>();
  return std::nullopt;
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value, ByteCount& field) {
  field.bytes = as_bytes(value).value_or(0);
  return field.bytes > 0 ? Expectation() : "a size, such as \"40GiB\" or a count of bytes";
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value, FlagOrPath& field) {
  const std::optional<bool> flag = as_boolean(value);
  field = {flag.value_or(true), !flag && value.is_string() ? value.get<std::string>() : ""};
  return flag || value.is_string() ? Expectation() : "true, false or a path";
}

Expectation read_value(const SupportedKey& /*key*/, const Json& value, Json& field) {
  field = value;
  if (value == "auto") {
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
  return field.is_object() ? Expectation() : "a JSON object, or auto";
}

// On the command line a list is written as [0, 1] or as 0,1.
Expectation read_value(const SupportedKey& /*key*/, const Json& value,
                       std::vector<int64_t>& field) {
  Json list = value.is_array() ? value : Json::array({value});
  if (value.is_string()) {
    list = std::vector<std::string>(
        absl::StrSplit(value.get<std::string>(), absl::ByAnyChar("[], "), absl::SkipEmpty()));
  }
  for (const Json& element : list) {
    field.push_back(as_integer(element).value_or(-1));
    if (field.back() < 0) {
      return "a list of whole numbers from 0, such as [0, 1]";
    }
  }
  return std::nullopt;
}

bool means_the_same(const Json& value, const Json& neutral) {
  if (neutral.is_boolean()) {
    return as_boolean(value) == neutral.get<bool>();
  }
  return neutral.is_number() ? as_number(value) == neutral.get<double>() : value == neutral;
}

absl::Status check_feature_is_off(const LackingKey& key, const Settings& settings) {
  const Json& value = settings.by_key.at(key.name).value;
  if (std::ranges::any_of(key.neutral_values,
                          [&](const Json& neutral) { return means_the_same(value, neutral); })) {
    return absl::OkStatus();
  }
  return refusal(settings.cite(key.name), " asks for ", key.feature,
                 ", which this version lacks.\n  Remove the key, or set it to ",
                 excerpt(key.neutral_values.front()), ".");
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

}  // namespace

std::optional<std::string> canonical_key(const std::string& spelling) {
  for (const auto& [alias, name] : key_aliases()) {
    if (spelling == alias) {
      return name;
    }
  }
  const bool is_known = find_key(supported_keys(), spelling) != nullptr ||
                        find_key(lacking_keys(), spelling) != nullptr || is_inert(spelling);
  return is_known ? std::optional(spelling) : std::nullopt;
}

std::vector<std::string> all_key_names() {
  std::vector<std::string> names(inert_keys().begin(), inert_keys().end());
  const auto out = std::back_inserter(names);
  std::ranges::transform(supported_keys(), out, &SupportedKey::name);
  std::ranges::transform(lacking_keys(), out, &LackingKey::name);
  std::ranges::transform(key_aliases(), out, [](const auto& alias) { return alias.first; });
  return names;
}

absl::Status apply_key(const std::string& key, Job& job) {
  if (const LackingKey* lacking = find_key(lacking_keys(), key)) {
    return check_feature_is_off(*lacking, job.settings);
  }
  const SupportedKey* supported = find_key(supported_keys(), key);
  if (supported == nullptr) {
    job.inert_keys.push_back(key);
    return absl::OkStatus();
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
    absl::StrAppend(&text, "| ", names, " | ", default_text(key), " | ",
                    key.binding == Binding::kCompile ? "yes" : "", " | ", key.meaning,
                    key.choices.empty() ? "" : " One of " + list_choices(key.choices) + ".",
                    " |\n");
  }
  text += "\nThese keys are accepted only with a value that leaves their feature off:\n\n";
  text += "| Key | Value | Otherwise it asks for |\n|---|---|---|\n";
  for (const LackingKey& key : lacking_keys()) {
    absl::StrAppend(&text, "| `", key.name, "` | `", excerpt(key.neutral_values.front()), "` | ",
                    key.feature, " |\n");
  }
  absl::StrAppend(&text,
                  "\nThese keys cannot change a result. They are accepted and listed once: `",
                  absl::StrJoin(inert_keys(), "`, `"), "`.\n");
  return text;
}

}  // namespace lockstep

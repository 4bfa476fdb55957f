#include "runtime/sources/dataset_info.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"

namespace lockstep {
namespace {

using Form = Renaming::Form;
using Names = std::map<std::string, std::string>;

absl::StatusOr<std::string> read_text(const Json& entry, const std::string& key,
                                      const std::string& origin, const std::string& fallback = "") {
  const Json& value = member(entry, key);
  if (!value.is_string() && !value.is_null()) {
    return refusal(origin, " has ", excerpt(value), " as its ", key, ".\n  Give text in quotes.");
  }
  return value.is_null() ? fallback : value.get<std::string>();
}

// `columns` or `tags`, without those that are null or empty.
absl::StatusOr<Names> read_names(const Json& entry, const std::string& key,
                                 const std::vector<std::string>& known, const std::string& origin) {
  const Json& object = member(entry, key);
  if (!object.is_object() && !object.is_null()) {
    return refusal(origin, " has ", excerpt(object), " as its ", key, ".\n  Give an object.");
  }
  Names names;
  for (const auto& [name, value] : object.items()) {
    if (std::ranges::count(known, name) == 0) {
      return refusal(origin, " has the unknown key ", excerpt(name), " in its ", key,
                     ".\n  Use: ", absl::StrJoin(known, ", "), ".");
    }
    ASSIGN_OR_RETURN(const std::string text, read_text(object, name, origin));
    if (!text.empty()) {
      names[name] = text;
    }
  }
  return names;
}

absl::StatusOr<Names> read_columns(const Json& entry, const std::string& origin) {
  ASSIGN_OR_RETURN(Names columns, read_names(entry, "columns",
                                             {"prompt", "query", "response", "history", "messages",
                                              "system", "tools", "chosen", "rejected", "images",
                                              "videos", "audios", "kto_tag"},
                                             origin));
  for (const char* media : {"images", "videos", "audios"}) {
    if (columns.contains(media)) {
      return refusal(origin, " has a column of ", media,
                     ", but Lockstep trains on text alone.\n  Use another data set.");
    }
  }
  if (columns.contains("kto_tag")) {
    return refusal(origin, " has a kto_tag, but KTO on single replies is not supported.\n  Use ",
                   "pairs of chosen and rejected replies.");
  }
  return columns;
}

// As in LLaMA-Factory, an optional column is read only if `columns` names it.
void choose_columns(const Names& given, bool is_ranking, Renaming& renaming) {
  const auto read_if_named = [&](const std::string& key, const std::string& field) {
    if (given.contains(key)) {
      renaming.columns[field] = given.at(key);
      renaming.expected.insert(field);
    }
  };
  const auto require = [&](const std::string& key, const std::string& field) {
    renaming.columns[field] = given.contains(key) ? given.at(key) : field;
    renaming.required.insert(field);
  };
  const Form form = renaming.form;
  if (form == Form::kShareGpt) {
    require("messages", "conversations");
  } else if (form == Form::kMessages) {
    const std::string field = is_ranking ? "prompt" : "messages";
    require("messages", field);
    renaming.columns[field] = given.contains("messages") ? given.at("messages") : "messages";
  } else {
    require("prompt", form == Form::kText ? "text" : "instruction");
    if (!given.contains("prompt")) {
      renaming.columns["input"] = "input";
    }
    read_if_named("query", "input");
  }
  if (form == Form::kText) {
    return;
  }
  read_if_named("system", "system");
  read_if_named("tools", "tools");
  if (form == Form::kAlpaca) {
    read_if_named("history", "history");
  }
  if (is_ranking) {
    require("chosen", "chosen");
    require("rejected", "rejected");
  } else if (form == Form::kAlpaca) {
    require("response", "output");
  }
}

absl::Status choose_tags(const Json& entry, Renaming& renaming) {
  ASSIGN_OR_RETURN(Names tags, read_names(entry, "tags",
                                          {"role_tag", "content_tag", "user_tag", "assistant_tag",
                                           "observation_tag", "function_tag", "system_tag"},
                                          renaming.origin));
  const bool is_share_gpt = renaming.form == Form::kShareGpt;
  renaming.role_key = tags.emplace("role_tag", is_share_gpt ? "from" : "role").first->second;
  renaming.content_key =
      tags.emplace("content_tag", is_share_gpt ? "value" : "content").first->second;
  const Names usual = {{"user_tag", is_share_gpt ? "human" : "user"},
                       {"assistant_tag", is_share_gpt ? "gpt" : "assistant"},
                       {"observation_tag", is_share_gpt ? "observation" : "tool"},
                       {"function_tag", "function_call"},
                       {"system_tag", "system"}};
  for (const auto& [tag, role] : usual) {
    if (tags.contains(tag) && !renaming.roles.emplace(tags[tag], role).second) {
      return refusal(renaming.origin, " gives the role ", excerpt(tags[tag]),
                     " to two of its tags.\n  Remove one of them.");
    }
  }
  for (const auto& [tag, role] : usual) {
    if (!tags.contains(tag)) {
      renaming.roles.emplace(role, role);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Renaming> read_renaming(const Json& entry, const std::string& origin,
                                       bool is_ranking, bool wants_text) {
  static const std::map<std::string, Form> kForms = {
      {"alpaca", Form::kAlpaca}, {"sharegpt", Form::kShareGpt}, {"openai", Form::kMessages}};
  ASSIGN_OR_RETURN(const std::string formatting, read_text(entry, "formatting", origin, "alpaca"));
  if (!kForms.contains(formatting) || (wants_text && formatting != "alpaca")) {
    return refusal(origin, " has the formatting ", excerpt(formatting), ".\n  Use ",
                   wants_text ? R"("columns": {"prompt": "text"} alone for pretraining.)"
                              : "alpaca, sharegpt or openai.");
  }
  ASSIGN_OR_RETURN(const Names columns, read_columns(entry, origin));
  Renaming renaming = {.origin = origin, .form = kForms.at(formatting)};
  if (renaming.form != Form::kAlpaca) {
    RETURN_IF_ERROR(choose_tags(entry, renaming));
  } else if (wants_text) {
    renaming.form = Form::kText;
  }
  choose_columns(columns, is_ranking, renaming);
  return renaming;
}

absl::Status read_place(const Json& entry, const std::string& origin, DatasetEntry& result) {
  ASSIGN_OR_RETURN(result.hub_name, read_text(entry, "hf_hub_url", origin));
  ASSIGN_OR_RETURN(result.file_name, read_text(entry, "file_name", origin));
  ASSIGN_OR_RETURN(result.subset, read_text(entry, "subset", origin));
  ASSIGN_OR_RETURN(result.split, read_text(entry, "split", origin, "train"));
  ASSIGN_OR_RETURN(result.folder, read_text(entry, "folder", origin));
  if (!result.hub_name.empty()) {
    result.file_name.clear();
    return absl::OkStatus();
  }
  // In LLaMA-Factory, each of these wins over file_name.
  for (const char* key : {"ms_hub_url", "om_hub_url", "script_url", "cloud_file_name"}) {
    if (entry.contains(key)) {
      return refusal(origin, " has a ", key, ", which Lockstep cannot load.\n  Save the rows to ",
                     "a file and give file_name instead, or give hf_hub_url.");
    }
  }
  if (result.file_name.empty()) {
    return refusal(origin, " does not say where its rows are.\n  Give file_name or hf_hub_url.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DatasetEntry> parse_dataset_entry(const Json& entry, const std::string& origin,
                                                 bool wants_text) {
  DatasetEntry result;
  RETURN_IF_ERROR(read_place(entry, origin, result));
  const Json& ranking = member(entry, "ranking");
  if (!ranking.is_null() && !ranking.is_boolean()) {
    return refusal(origin, " has ", excerpt(ranking), " as its ranking.\n  Give true or false.");
  }
  result.is_ranking = ranking == true;
  constexpr int64_t kMostSamples = 1'000'000'000;
  if (const Json& samples = member(entry, "num_samples"); !samples.is_null()) {
    if (!samples.is_number_integer() || samples < 1 || samples > kMostSamples) {
      return refusal(origin, " has ", excerpt(samples),
                     " as its num_samples.\n  Give a whole number from 1 to ", kMostSamples, ".");
    }
    result.samples = samples;
  }
  ASSIGN_OR_RETURN(result.renaming, read_renaming(entry, origin, result.is_ranking, wants_text));
  return result;
}

}  // namespace lockstep

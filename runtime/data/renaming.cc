#include "runtime/data/renaming.h"

#include <algorithm>

namespace lockstep {
namespace {

using Form = Renaming::Form;

bool holds_messages(Form form, const std::string& field) {
  return (form == Form::kShareGpt || form == Form::kMessages) && field != "system" &&
         field != "tools";
}

std::string list_keys(const Json& object) {
  std::string keys;
  for (const auto& [key, value] : object.items()) {
    absl::StrAppend(&keys, keys.empty() ? "" : ", ", excerpt(key));
  }
  return keys;
}

// LLaMA-Factory joins those of the two that are not empty, with a line break.
void join_query(Json& row, const std::string& field) {
  const Json& query = member(row, "input");
  if (!query.is_string() || !member(row, field).is_string()) {
    return;
  }
  auto& text = row[field].get_ref<std::string&>();
  if (field == "text" || text.empty()) {
    const auto& more = query.get_ref<const std::string&>();
    absl::StrAppend(&text, text.empty() || more.empty() ? "" : "\n", more);
    row.erase("input");
  }
}

}  // namespace

std::map<std::string, std::string> Renaming::kinds_of_columns() const {
  std::map<std::string, std::string> kinds;
  for (const auto& [field, column] : columns) {
    kinds[column] = holds_messages(form, field) ? "messages" : field;
  }
  return kinds;
}

Json Renaming::describe() const {
  return {{"form", static_cast<int>(form)},
          {"columns", columns},
          {"required", required},
          {"expected", expected},
          {"role_key", role_key},
          {"content_key", content_key},
          {"roles", roles}};
}

absl::StatusOr<Json> Renamer::rename_message(const Record& record, const Json& message) const {
  const Json& role = member(message, renaming_.role_key);
  if (!role.is_string()) {
    return refusal(record.place, ": ", excerpt(message), " is not a message with the key ",
                   excerpt(renaming_.role_key), ".\n  Set role_tag and content_tag in the tags of ",
                   renaming_.origin, ".");
  }
  const auto usual = renaming_.roles.find(role.get_ref<const std::string&>());
  if (usual == renaming_.roles.end()) {
    return refusal(record.place, ": the role ", excerpt(role), " is none of ",
                   list_keys(Json(renaming_.roles)), ".\n  Name it in the tags of ",
                   renaming_.origin, ", as user_tag, assistant_tag, system_tag, function_tag or ",
                   "observation_tag.");
  }
  if (!message.contains(renaming_.content_key) && !message.contains("tool_calls")) {
    return refusal(record.place, ": ", excerpt(message), " lacks the key ",
                   excerpt(renaming_.content_key), ".\n  Set content_tag in the tags of ",
                   renaming_.origin, ".");
  }
  const bool is_share_gpt = renaming_.form == Form::kShareGpt;
  Json renamed = message;
  renamed.erase(renaming_.role_key);
  renamed.erase(renaming_.content_key);
  renamed[is_share_gpt ? "from" : "role"] = usual->second;
  if (message.contains(renaming_.content_key)) {
    renamed[is_share_gpt ? "value" : "content"] = message[renaming_.content_key];
  }
  return renamed;
}

absl::StatusOr<Json> Renamer::rename_messages(const Record& record, const Json& value) const {
  if (value.is_object()) {
    ASSIGN_OR_RETURN(Json message, rename_message(record, value));
    return renaming_.form == Form::kShareGpt ? message : Json::array({std::move(message)});
  }
  // Whatever else it is, the reader of the form judges it.
  if (!value.is_array()) {
    return value;
  }
  Json messages = Json::array();
  for (const Json& message : value) {
    ASSIGN_OR_RETURN(messages.emplace_back(), rename_message(record, message));
  }
  return messages;
}

absl::StatusOr<Record> Renamer::rename(const Record& record) {
  Json row = Json::object();
  for (const auto& [field, column] : renaming_.columns) {
    const Json& value = member(record.object, column);
    if (value.is_null()) {
      if (renaming_.required.contains(field)) {
        return refusal(record.place, ": the row lacks ", excerpt(column), ", and has ",
                       record.object.empty() ? "no fields" : list_keys(record.object),
                       ".\n  Correct the row, or the formatting, ranking or columns of ",
                       renaming_.origin, ".");
      }
      continue;
    }
    unmet_.erase(field);
    if (holds_messages(renaming_.form, field)) {
      ASSIGN_OR_RETURN(row[field], rename_messages(record, value));
    } else {
      row[field] = value;
    }
  }
  join_query(row, renaming_.form == Form::kText ? "text" : "instruction");
  for (const auto& [key, value] : record.object.items()) {
    if (std::ranges::none_of(renaming_.columns,
                             [&](const auto& column) { return column.second == key; })) {
      row[key + " (not in the columns of dataset_info.json)"] = value;
    }
  }
  return Record{.object = std::move(row),
                .place = record.place,
                .line = record.line,
                .share_read = record.share_read};
}

absl::Status Renamer::check_that_all_columns_were_met() const {
  if (unmet_.empty()) {
    return absl::OkStatus();
  }
  return refusal(renaming_.origin, " names the column ",
                 excerpt(renaming_.columns.at(*unmet_.begin())),
                 ", which no row has.\n  Correct the name, or remove it from columns.");
}

}  // namespace lockstep

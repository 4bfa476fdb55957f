#include "runtime/data/preference_text.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "runtime/data/fields.h"
#include "runtime/data/messages.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

bool holds_ids(const Record& record) {
  // A text row may carry its prompt's ids as an extra field.
  return has_field(record, "chosen_ids") || has_field(record, "rejected_ids") ||
         (has_field(record, "prompt_ids") && !has_field(record, "chosen") &&
          !has_field(record, "response"));
}

absl::StatusOr<ParsedRow> parse_ids(const Record& record, int64_t vocabulary_size) {
  const std::vector<std::string> fields = {"prompt_ids", "chosen_ids", "rejected_ids"};
  RETURN_IF_ERROR(require_fields(
      record, fields, "A DPO row of token ids has prompt_ids, chosen_ids and rejected_ids."));
  ParsedRow row = start_row(record, RecordForm::kIds, fields);
  ASSIGN_OR_RETURN(row.pair.prompt, read_token_ids(record, "prompt_ids", vocabulary_size));
  ASSIGN_OR_RETURN(row.pair.chosen, read_token_ids(record, "chosen_ids", vocabulary_size));
  ASSIGN_OR_RETURN(row.pair.rejected, read_token_ids(record, "rejected_ids", vocabulary_size));
  return row;
}

absl::StatusOr<Json> read_paddle_turns(const Record& record) {
  ASSIGN_OR_RETURN(const std::vector<std::string> questions, read_stripped_texts(record, "src"));
  if (questions.empty()) {
    return bad_value(record, "src", Json::array(), "which is empty", "Give the user's turns.");
  }
  std::vector<std::string> answers;
  // Tables write the lack of earlier replies as an empty string.
  if (const Json& earlier = member(record.object, "tgt");
      !earlier.is_string() || !earlier.get_ref<const std::string&>().empty()) {
    ASSIGN_OR_RETURN(answers, read_stripped_texts(record, "tgt"));
  }
  if (answers.size() + 1 != questions.size()) {
    return bad_value(
        record, "tgt", member(record.object, "tgt"),
        absl::StrCat("of length ", answers.size(), ", but src has length ", questions.size()),
        "Give tgt the earlier replies only: one fewer than the turns of src.");
  }
  Json turns = Json::array();
  for (size_t turn = 0; turn < questions.size(); ++turn) {
    turns.push_back(make_message("user", questions[turn]));
    if (turn < answers.size()) {
      turns.push_back(make_message("assistant", answers[turn]));
    }
  }
  return turns;
}

absl::StatusOr<ParsedRow> parse_paddle(const Record& record) {
  RETURN_IF_ERROR(require_fields(record, {"src", "response", "sort"},
                                 "A DPO row in PaddleNLP's form has src, tgt, response and sort."));
  ParsedRow row = start_row(record, RecordForm::kStrings, {"src", "tgt", "response", "sort"});
  ASSIGN_OR_RETURN(row.messages, read_paddle_turns(record));
  ASSIGN_OR_RETURN(const std::vector<std::string> replies,
                   read_stripped_texts(record, "response", /*may_be_empty=*/true));
  if (replies.size() != 2) {
    return bad_value(record, "response", member(record.object, "response"),
                     absl::StrCat("of length ", replies.size()), "Give exactly two replies.");
  }
  const Json& sort = member(record.object, "sort");
  if (!sort.is_array() || sort.size() != 2 || !read_number(sort[0]) || !read_number(sort[1])) {
    return bad_value(record, "sort", sort, "which is not two numbers",
                     "Write [1, 0] to choose the first response, or [0, 1] for the second.");
  }
  if (read_number(sort[0]) == read_number(sort[1])) {
    return bad_value(record, "sort", sort, "a tie",
                     "Give the chosen response the larger number, or remove the row.");
  }
  const size_t chosen = read_number(sort[0]) > read_number(sort[1]) ? 0 : 1;
  row.chosen = Json::array({make_message("assistant", replies[chosen])});
  row.rejected = Json::array({make_message("assistant", replies[1 - chosen])});
  return row;
}

absl::StatusOr<Json> read_reply(const Record& record, const std::string& key) {
  ASSIGN_OR_RETURN(Json messages, read_messages(record, key, "assistant"));
  if (!is_reply(messages.back())) {
    return bad_value(record, absl::StrCat("the last role of ", key), messages.back()["role"],
                     "so it holds no reply", "End it with the assistant's message.");
  }
  return messages;
}

// Takes away what chosen and rejected both hold before their replies, and returns it.
absl::StatusOr<Json> take_history(const Record& record, ParsedRow& row) {
  Json& chosen = row.chosen;
  Json& rejected = row.rejected;
  const auto [own, other] =
      std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1);
  Json history(chosen.begin(), own);
  if (!is_reply(*own) || !is_reply(*other)) {
    return refusal(record.place, ": chosen and rejected differ before their replies, at message ",
                   history.size() + 1, ".\n  Let them differ first in a message of the assistant.");
  }
  chosen.erase(chosen.begin(), own);
  rejected.erase(rejected.begin(), other);
  if (std::ranges::any_of(joined(chosen, rejected), has_no_weight)) {
    return refusal(record.place, ": a reply has weight 0, which a pair cannot honour.\n  ",
                   "Remove the weight, or the row.");
  }
  return history;
}

// The fields that hold the prompt. There are none if chosen and rejected have to.
std::vector<std::string> prompt_fields(const Record& record, const Json& history) {
  if (has_field(record, "prompt")) {
    return {"prompt"};
  }
  for (const char* key : {"conversations", "messages"}) {
    if (has_field(record, key) && history.empty()) {
      return {key};
    }
  }
  if (has_field(record, "instruction") && history.empty()) {
    return {"instruction", "input", "history"};
  }
  return {};
}

absl::StatusOr<Json> read_prompt(const Record& record, const std::string& key, const Json& history,
                                 int rules) {
  if (key != "prompt") {
    return key == "instruction" ? read_alpaca_prompt(record) : read_conversation(record, key);
  }
  const Json& given = record.object["prompt"];
  ASSIGN_OR_RETURN(const Json prompt, read_messages(record, "prompt", "user"));
  // Many data sets hold whole conversations, and repeat a part of them as the prompt.
  const auto repeat = std::search(history.begin(), history.end(), prompt.begin(), prompt.end());
  if ((repeat != history.end() && (repeat == history.begin() || rules == kTextRules)) ||
      (given.is_string() && !history.empty() && !is_reply(history.front()) &&
       history.back()["role"] == "user")) {
    return history;
  }
  if (given.is_string() && is_blank(prompt.back())) {
    return bad_value(record, "prompt", given, "which is empty", "Fill it in, or remove the row.");
  }
  return joined(prompt, history);
}

bool holds_text(const Json& messages, const Json& text) {
  const std::string wanted(strip(text.get_ref<const std::string&>()));
  return std::ranges::any_of(messages, [&](const Json& message) {
    return absl::StrContains(content_of(message), wanted);
  });
}

// Without this, a prompt by another name would pass as an extra field if the replies start alike.
absl::Status check_no_hidden_prompt(const Record& record, const ParsedRow& row) {
  static const std::set<std::string> kNames = {"prompt",   "prompts", "promt",
                                               "question", "query",   "input"};
  for (const std::string& key : row.unread_fields) {
    const Json& value = record.object[key];
    if (kNames.contains(absl::AsciiStrToLower(absl::StripAsciiWhitespace(key))) &&
        !(value.is_string() && holds_text(row.chosen, value))) {
      return refusal(row.place, ": the field ", excerpt(key),
                     " is not read.\n  Rename it to \"prompt\".");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ParsedRow> parse_chosen_and_rejected(const Record& record, int rules) {
  RETURN_IF_ERROR(require_fields(record, {"chosen", "rejected"},
                                 "A DPO row in TRL's form has prompt, chosen and rejected."));
  ParsedRow replies;
  ASSIGN_OR_RETURN(replies.chosen, read_reply(record, "chosen"));
  ASSIGN_OR_RETURN(replies.rejected, read_reply(record, "rejected"));
  ASSIGN_OR_RETURN(const Json history, take_history(record, replies));
  std::vector<std::string> fields = prompt_fields(record, history);
  ASSIGN_OR_RETURN(const Json prompt,
                   fields.empty() ? history : read_prompt(record, fields.front(), history, rules));
  fields.insert(fields.end(), {"chosen", "rejected"});
  const bool are_strings =
      fields.front() != "instruction" && std::ranges::all_of(fields, [&](const std::string& key) {
        return member(record.object, key).is_string();
      });
  const RecordForm plain_form = prompt.empty() ? RecordForm::kWholeText : RecordForm::kStrings;
  ParsedRow row = start_row(record, are_strings ? plain_form : RecordForm::kMessages, fields);
  row.messages = prompt;
  if (const Json& given = member(record.object, "prompt");
      given.is_string() && !holds_text(prompt, given)) {
    row.unread_fields.emplace_back("prompt");
  }
  row.chosen = std::move(replies.chosen);
  row.rejected = std::move(replies.rejected);
  if (row.form == RecordForm::kWholeText) {
    RETURN_IF_ERROR(check_no_hidden_prompt(record, row));
  } else if (prompt.empty()) {
    return refusal(record.place, ": there is no prompt. The row's fields are ", list_fields(record),
                   ".\n  Add a prompt field.");
  } else if (is_reply(prompt.back())) {
    return bad_value(record, "the last message of the prompt", content_of(prompt.back()),
                     "the assistant's", "End the prompt with the message that the replies answer.");
  }
  return row;
}

absl::StatusOr<ParsedRow> parse_text(const Record& record, int rules) {
  const bool is_trl = has_field(record, "chosen") && has_field(record, "rejected");
  const bool is_paddle = has_field(record, "src") && has_field(record, "response");
  if (is_paddle || (!is_trl && (has_field(record, "src") || has_field(record, "sort")))) {
    return parse_paddle(record);
  }
  if (record.object.contains("chosen") || record.object.contains("rejected")) {
    return parse_chosen_and_rejected(record, rules);
  }
  return refusal(record.place, ": this is not a DPO row: its fields are ", list_fields(record),
                 ".\n  Give it chosen and rejected, with prompt, conversations or instruction; or ",
                 "src, tgt, response and sort; or prompt_ids, chosen_ids and rejected_ids. For ",
                 "rows of another task, set task.");
}

}  // namespace

bool fits_preference(const Record& record) {
  const auto has = [&](const char* key) { return has_field(record, key); };
  return has("chosen") || has("rejected") || has("chosen_ids") || (has("src") && has("response"));
}

absl::StatusOr<ParsedRow> parse_preference(const Record& record, const DataOptions& options) {
  if (holds_ids(record)) {
    return parse_ids(record, options.vocabulary_size);
  }
  ASSIGN_OR_RETURN(ParsedRow row, parse_text(record, options.text.rules));
  if (row.form != RecordForm::kWholeText) {
    RETURN_IF_ERROR(read_setting(record, options.text, row));
  }
  return row;
}

}  // namespace lockstep

#include "runtime/data/preference_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"

#include "runtime/data/fields.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

absl::StatusOr<Conversation> read_paddle_turns(const Record& record) {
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
  Conversation turns;
  for (size_t turn = 0; turn < questions.size(); ++turn) {
    turns.push_back({.role = "user", .content = questions[turn]});
    if (turn < answers.size()) {
      turns.push_back({.role = "assistant", .content = answers[turn]});
    }
  }
  return turns;
}

absl::StatusOr<PreferenceText> parse_paddle_row(const Record& record) {
  RETURN_IF_ERROR(require_fields(record, {"src", "response", "sort"},
                                 "A DPO row in PaddleNLP's form has src, tgt, response and sort."));
  ASSIGN_OR_RETURN(Conversation prompt, read_paddle_turns(record));
  ASSIGN_OR_RETURN(const std::vector<std::string> replies, read_stripped_texts(record, "response"));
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
  return PreferenceText{
      .prompt = std::move(prompt), .chosen = replies[chosen], .rejected = replies[1 - chosen]};
}

absl::Status no_prompt(const Record& record) {
  return refusal(record.place, ": there is no prompt, and chosen and rejected have no common ",
                 "start. The row's fields are ", list_fields(record), ".\n  Add a prompt field.");
}

// Each reply keeps a character, and the space before its first word, as tokenizers expect.
absl::StatusOr<PreferenceText> split_common_start(const Record& record, const std::string& chosen,
                                                  const std::string& rejected) {
  size_t length = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  length = std::min(length, std::min(chosen.size(), rejected.size()) - 1);
  while (length > 0 && is_continuation_byte(chosen[length])) {
    --length;
  }
  if (length > 0 && chosen[length - 1] == ' ') {
    --length;
  }
  if (length == 0) {
    return no_prompt(record);
  }
  return PreferenceText{.prompt = {{.role = "user", .content = chosen.substr(0, length)}},
                        .chosen = chosen.substr(length),
                        .rejected = rejected.substr(length),
                        .is_common_start = true};
}

absl::StatusOr<Conversation> read_reply(const Record& record, const std::string& key) {
  ASSIGN_OR_RETURN(Conversation messages, read_messages(record, key, "assistant"));
  if (messages.back().role != "assistant") {
    return bad_value(record, absl::StrCat("the last role of ", key), messages.back().role,
                     "so it holds no reply", "End it with the assistant's message.");
  }
  if (strip(messages.back().content).empty()) {
    return bad_value(record, key, messages.back().content, "an empty reply",
                     "Fill it in, or remove the row.");
  }
  return messages;
}

// `history` is what chosen and rejected both hold before their replies.
absl::StatusOr<Conversation> join_prompt(const Record& record, const Conversation& history) {
  if (!has_field(record, "prompt")) {
    return history.empty() ? absl::StatusOr<Conversation>(no_prompt(record)) : history;
  }
  ASSIGN_OR_RETURN(Conversation prompt, read_messages(record, "prompt", "user"));
  // Many data sets hold whole conversations, and repeat a part of them as the prompt.
  if (std::ranges::mismatch(prompt, history).in1 == prompt.end() ||
      (member(record.object, "prompt").is_string() && !history.empty() &&
       history.front().role != "assistant" && history.back().role == "user")) {
    return history;
  }
  prompt.insert(prompt.end(), history.begin(), history.end());
  return prompt;
}

// Without this, a misspelt prompt would pass as an extra field whenever the replies start alike.
absl::Status check_no_hidden_prompt(const Record& record) {
  for (const auto& [key, value] : record.object.items()) {
    const std::string plain = absl::AsciiStrToLower(absl::StripAsciiWhitespace(key));
    if (!value.is_null() && (plain == "prompt" || plain == "prompts" || plain == "promt")) {
      return refusal(record.place, ": the field ", excerpt(key),
                     " is not read.\n  Rename it to \"prompt\".");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PreferenceText> parse_trl_row(const Record& record) {
  RETURN_IF_ERROR(require_fields(record, {"chosen", "rejected"},
                                 "A DPO row in TRL's form has prompt, chosen and rejected."));
  ASSIGN_OR_RETURN(Conversation chosen, read_reply(record, "chosen"));
  ASSIGN_OR_RETURN(Conversation rejected, read_reply(record, "rejected"));
  PreferenceText text{.chosen = chosen.back().content, .rejected = rejected.back().content};
  if (!has_field(record, "prompt") && member(record.object, "chosen").is_string() &&
      member(record.object, "rejected").is_string()) {
    RETURN_IF_ERROR(check_no_hidden_prompt(record));
    return split_common_start(record, text.chosen, text.rejected);
  }
  chosen.pop_back();
  rejected.pop_back();
  if (chosen != rejected) {
    return refusal(record.place, ": chosen and rejected differ before their replies, at message ",
                   std::ranges::mismatch(chosen, rejected).in1 - chosen.begin() + 1,
                   ".\n  Let them differ only in the assistant's last message.");
  }
  ASSIGN_OR_RETURN(text.prompt, join_prompt(record, chosen));
  const Message& last = text.prompt.back();
  if (last.role == "assistant") {
    return bad_value(record, "the last message of the prompt", last.content, "the assistant's",
                     "End the prompt with the message that the replies answer.");
  }
  if (strip(last.content).empty()) {
    return bad_value(record, "prompt", last.content, "which is empty",
                     "Fill it in, or remove the row.");
  }
  return text;
}

}  // namespace

absl::StatusOr<PreferenceText> parse_preference_text(const Record& record) {
  const bool is_trl = has_field(record, "chosen") && has_field(record, "rejected");
  const bool is_paddle = has_field(record, "src") && has_field(record, "response");
  if (is_paddle || (!is_trl && (has_field(record, "src") || has_field(record, "sort")))) {
    return parse_paddle_row(record);
  }
  if (record.object.contains("chosen") || record.object.contains("rejected")) {
    return parse_trl_row(record);
  }
  return refusal(record.place, ": this is not a DPO row: its fields are ", list_fields(record),
                 ".\n  Give it prompt, chosen and rejected; or src, tgt, response and sort; or ",
                 "prompt_ids, chosen_ids and rejected_ids.");
}

}  // namespace lockstep

#include "runtime/data/instruction_text.h"

#include "runtime/data/fields.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

absl::StatusOr<InstructionText> parse_paddle_row(const Record& record) {
  RETURN_IF_ERROR(
      require_fields(record, {"src", "tgt"}, "An SFT row in PaddleNLP's form has src and tgt."));
  ASSIGN_OR_RETURN(const std::vector<std::string> questions, read_stripped_texts(record, "src"));
  ASSIGN_OR_RETURN(const std::vector<std::string> answers,
                   read_stripped_texts(record, "tgt", /*may_be_empty=*/true));
  if (questions.empty()) {
    return bad_value(record, "src", Json::array(), "which is empty", "Give the user's turns.");
  }
  if (answers.size() != questions.size()) {
    return bad_value(
        record, "tgt", member(record.object, "tgt"),
        absl::StrCat("of length ", answers.size(), ", but src has length ", questions.size()),
        has_field(record, "response") ? "This looks like a DPO row: set task to dpo."
                                      : "Give tgt one reply for each turn of src.");
  }
  InstructionText text;
  for (size_t turn = 0; turn < questions.size(); ++turn) {
    text.messages.push_back({.role = "user", .content = questions[turn]});
    text.messages.push_back({.role = "assistant", .content = answers[turn]});
  }
  return text;
}

absl::StatusOr<InstructionText> parse_completion_row(const Record& record) {
  RETURN_IF_ERROR(require_fields(record, {"prompt", "completion"},
                                 "An SFT row in TRL's form has prompt and completion."));
  InstructionText text;
  ASSIGN_OR_RETURN(text.messages, read_messages(record, "prompt", "user"));
  if (strip(text.messages.back().content).empty()) {
    return bad_value(record, "prompt", text.messages.back().content, "which is empty",
                     "Fill it in, or remove the row.");
  }
  text.context = text.messages.size();
  ASSIGN_OR_RETURN(const Conversation completion, read_messages(record, "completion", "assistant"));
  text.messages.insert(text.messages.end(), completion.begin(), completion.end());
  return text;
}

absl::StatusOr<InstructionText> parse_messages_row(const Record& record) {
  if (const Json& messages = member(record.object, "messages"); !messages.is_array()) {
    return bad_value(record, "messages", messages, "which is not a list of messages",
                     R"(Write it as [{"role": "user", "content": "text"}, ...].)");
  }
  ASSIGN_OR_RETURN(Conversation messages, read_messages(record, "messages", "user"));
  return InstructionText{.messages = std::move(messages)};
}

absl::StatusOr<InstructionText> parse_any_form(const Record& record) {
  // A whole form wins over a part of another, which is then an extra field.
  if (has_field(record, "src") && has_field(record, "tgt")) {
    return parse_paddle_row(record);
  }
  if (has_field(record, "prompt") && has_field(record, "completion")) {
    return parse_completion_row(record);
  }
  if (has_field(record, "messages")) {
    return parse_messages_row(record);
  }
  if (has_field(record, "prompt") || has_field(record, "completion")) {
    return parse_completion_row(record);
  }
  if (has_field(record, "src") || has_field(record, "tgt")) {
    return parse_paddle_row(record);
  }
  return refusal(record.place, ": this is not an SFT row: its fields are ", list_fields(record),
                 ".\n  Give it src and tgt; or prompt and completion; or messages; or input_ids ",
                 "and labels.");
}

}  // namespace

absl::StatusOr<InstructionText> parse_instruction_text(const Record& record) {
  ASSIGN_OR_RETURN(InstructionText text, parse_any_form(record));
  Conversation& messages = text.messages;
  // What follows the last reply cannot change any prediction.
  while (messages.size() > text.context &&
         (messages.back().role != "assistant" || strip(messages.back().content).empty())) {
    messages.pop_back();
  }
  return messages.size() == text.context ? InstructionText{} : std::move(text);
}

}  // namespace lockstep

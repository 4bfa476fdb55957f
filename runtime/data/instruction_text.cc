#include "runtime/data/instruction_text.h"

#include "runtime/data/fields.h"
#include "runtime/data/messages.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// All ones if the row lacks it.
absl::StatusOr<TokenIds> read_mask(const Record& record, const std::string& key, size_t size) {
  const Json& list = member(record.object, key);
  TokenIds mask(size, 1);
  bool is_sound = list.is_null() || (list.is_array() && list.size() == size);
  for (size_t index = 0; is_sound && index < list.size(); ++index) {
    const Json& flag = list[index];
    const double number =
        flag.is_boolean() ? (flag.get<bool>() ? 1 : 0) : read_number(flag).value_or(-1);
    is_sound = number == 0 || number == 1;
    mask[index] = number == 0 ? 0 : 1;
  }
  if (!is_sound) {
    return bad_value(record, key, list, absl::StrCat("which is not ", size, " zeros and ones"),
                     "Give one for each of input_ids.");
  }
  return mask;
}

bool has_mask(const Record& record) {
  return has_field(record, "attention_mask") || has_field(record, "completion_mask") ||
         has_field(record, "assistant_masks");
}

absl::StatusOr<Example> apply_masks(const Record& record, const Example& given,
                                    bool labels_prompts) {
  const size_t size = given.ids.size();
  ASSIGN_OR_RETURN(const TokenIds is_real, read_mask(record, "attention_mask", size));
  ASSIGN_OR_RETURN(const TokenIds completes, read_mask(record, "completion_mask", size));
  ASSIGN_OR_RETURN(const TokenIds replies, read_mask(record, "assistant_masks", size));
  Example example;
  for (size_t index = 0; index < size; ++index) {
    if (is_real[index] == 1) {
      example.ids.push_back(given.ids[index]);
      example.labels.push_back((labels_prompts || completes[index] == 1) && replies[index] == 1
                                   ? given.labels[index]
                                   : kNoLabel);
    }
  }
  return example;
}

absl::StatusOr<ParsedRow> parse_ids(const Record& record, const DataOptions& options) {
  const bool has_masks = has_mask(record);
  RETURN_IF_ERROR(require_fields(
      record, {"input_ids", has_masks ? "input_ids" : "labels"},
      "An SFT row of token ids has input_ids and labels. To learn every token, repeat the ids."));
  ParsedRow row =
      start_row(record, RecordForm::kIds,
                {"input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks"});
  Example& example = row.example;
  const int64_t size = options.vocabulary_size;
  ASSIGN_OR_RETURN(example.ids, read_token_ids(record, "input_ids", size));
  ASSIGN_OR_RETURN(example.labels, has_field(record, "labels")
                                       ? read_token_ids(record, "labels", size, kNoLabel)
                                       : example.ids);
  if (example.labels.size() != example.ids.size()) {
    return bad_value(record, "labels", member(record.object, "labels"),
                     absl::StrCat("of length ", example.labels.size(),
                                  ", but input_ids has length ", example.ids.size()),
                     "Give one label for each id, unshifted, with -100 for those to ignore.");
  }
  if (has_masks) {
    ASSIGN_OR_RETURN(example, apply_masks(record, example, options.text.labels_prompts));
  }
  return row;
}

absl::StatusOr<ParsedRow> parse_paddle(const Record& record, const DataOptions& /*options*/) {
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
  ParsedRow row = start_row(record, RecordForm::kStrings, {"src", "tgt"});
  for (size_t turn = 0; turn < questions.size(); ++turn) {
    row.messages.push_back(make_message("user", questions[turn]));
    row.messages.push_back(make_message("assistant", answers[turn]));
  }
  return row;
}

absl::StatusOr<ParsedRow> parse_completion(const Record& record, const DataOptions& options) {
  RETURN_IF_ERROR(require_fields(record, {"prompt", "completion"},
                                 "An SFT row in TRL's form has prompt and completion."));
  const Json& prompt = record.object["prompt"];
  if (prompt.is_string() && strip(prompt.get_ref<const std::string&>()).empty()) {
    return bad_value(record, "prompt", prompt, "which is empty", "Fill it in, or remove the row.");
  }
  const bool are_strings = prompt.is_string() && record.object["completion"].is_string();
  ParsedRow row = start_row(record, are_strings ? RecordForm::kStrings : RecordForm::kMessages,
                            {"prompt", "completion"});
  ASSIGN_OR_RETURN(row.messages, read_messages(record, "prompt", "user"));
  row.context = row.messages.size();
  ASSIGN_OR_RETURN(const Json completion, read_messages(record, "completion", "assistant"));
  row.messages = joined(std::move(row.messages), completion);
  row.labels_everything = options.text.labels_prompts;
  return row;
}

absl::StatusOr<ParsedRow> parse_conversation(const Record& record, const DataOptions& options) {
  const char* key = has_field(record, "messages") ? "messages" : "conversations";
  ParsedRow row = start_row(record, RecordForm::kMessages, {key});
  ASSIGN_OR_RETURN(row.messages, read_conversation(record, key));
  row.labels_everything = options.text.labels_all_messages;
  return row;
}

absl::StatusOr<ParsedRow> parse_alpaca(const Record& record, const DataOptions& options) {
  RETURN_IF_ERROR(require_fields(record, {"instruction", "output"},
                                 "An SFT row in Alpaca's form has instruction, input and output."));
  ParsedRow row =
      start_row(record, RecordForm::kMessages, {"instruction", "input", "output", "history"});
  ASSIGN_OR_RETURN(row.messages, read_alpaca_prompt(record));
  ASSIGN_OR_RETURN(const std::string output, read_text(record, "output"));
  row.messages.push_back(make_message("assistant", output));
  row.labels_everything = options.text.labels_all_messages;
  return row;
}

absl::StatusOr<ParsedRow> parse_text(const Record& record, const DataOptions& options) {
  ParsedRow row = start_row(record, RecordForm::kWholeText, {options.text.text_field});
  ASSIGN_OR_RETURN(const std::string text, read_text(record, options.text.text_field));
  row.messages.push_back(make_message("assistant", text));
  row.labels_everything = true;
  return row;
}

using Parser = absl::StatusOr<ParsedRow> (*)(const Record&, const DataOptions&);

// The parser of the first form that the record has all of. Null if there is none.
Parser find_whole_form(const Record& record, const TextOptions& options) {
  const auto has = [&](const std::string& key) { return has_field(record, key); };
  if (has("input_ids") && (has("labels") || has_mask(record))) {
    return parse_ids;
  }
  if (options.text_field != "text" && member(record.object, options.text_field).is_string()) {
    return parse_text;
  }
  if (has("src") && has("tgt")) {
    return parse_paddle;
  }
  if (has("prompt") && has("completion")) {
    return parse_completion;
  }
  if (has("messages") || has("conversations")) {
    return parse_conversation;
  }
  if (has("instruction") && has("output") &&
      !(options.names_text_field && has(options.text_field))) {
    return parse_alpaca;
  }
  return has(options.text_field) ? parse_text : nullptr;
}

// Its parser will say what is missing.
Parser find_part_of_form(const Record& record) {
  const auto has = [&](const char* key) { return has_field(record, key); };
  if (has("prompt") || has("completion")) {
    return parse_completion;
  }
  if (has("src") || has("tgt")) {
    return parse_paddle;
  }
  if (has("instruction")) {
    return parse_alpaca;
  }
  return has("input_ids") ? parse_ids : nullptr;
}

absl::Status choose_labels(const Record& record, const TextOptions& options, ParsedRow& row) {
  row.labels_everything |= options.labels_all_text;
  if (row.labels_everything && std::ranges::any_of(row.messages, has_no_weight)) {
    return refusal(record.place, ": a message has weight 0, but the job labels every token.\n  ",
                   "Remove the weight, or leave assistant_only_loss, completion_only_loss and ",
                   "train_on_prompt at their defaults.");
  }
  for (size_t index = 0; options.labels_last_reply && index < row.messages.size(); ++index) {
    row.context = row.learns(index) ? index : row.context;
  }
  return absl::OkStatus();
}

}  // namespace

bool fits_instruction(const Record& record, const TextOptions& options) {
  return find_whole_form(record, options) != nullptr;
}

absl::StatusOr<ParsedRow> parse_instruction(const Record& record, const DataOptions& options) {
  const Parser whole = find_whole_form(record, options.text);
  const Parser parse = whole != nullptr ? whole : find_part_of_form(record);
  if (parse == nullptr) {
    return refusal(record.place, ": this is not an SFT row: its fields are ", list_fields(record),
                   ".\n  Give it messages; or prompt and completion; or conversations; or ",
                   "instruction and output; or src and tgt; or ", options.text.text_field,
                   "; or input_ids and labels.");
  }
  ASSIGN_OR_RETURN(ParsedRow row, parse(record, options));
  if (row.form == RecordForm::kStrings || row.form == RecordForm::kMessages) {
    RETURN_IF_ERROR(read_setting(record, options.text, row));
    RETURN_IF_ERROR(choose_labels(record, options.text, row));
  }
  return row;
}

absl::StatusOr<ParsedRow> parse_document(const Record& record, const DataOptions& options) {
  const std::string& field = options.text.text_field;
  if (has_field(record, "input_ids") && !has_field(record, field)) {
    ParsedRow row = start_row(record, RecordForm::kIds, {"input_ids", "attention_mask"});
    ASSIGN_OR_RETURN(const TokenIds ids,
                     read_token_ids(record, "input_ids", options.vocabulary_size));
    ASSIGN_OR_RETURN(row.example,
                     apply_masks(record, {.ids = ids, .labels = ids}, /*labels_prompts=*/true));
    return row;
  }
  RETURN_IF_ERROR(require_fields(
      record, {field}, absl::StrCat(R"(A pretraining row is {")", field, R"(": "..."}.)")));
  return parse_text(record, options);
}

}  // namespace lockstep

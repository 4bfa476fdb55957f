#include "runtime/data/text_encoder.h"

#include <algorithm>
#include <utility>

#include "runtime/data/version_1_text.h"

namespace lockstep {
namespace {

absl::Status check_ids(const ParsedRow& row, const TextTools& tools, int64_t vocabulary_size) {
  const PreferencePair& pair = row.pair;
  if (row.is_pair() && (pair.prompt.empty() || (row.form == RecordForm::kWholeText &&
                                                pair.prompt == tools.special.before_prompt))) {
    return refusal(row.place, ": ",
                   row.form == RecordForm::kWholeText
                       ? "there is no prompt, and chosen and rejected start with other tokens.\n"
                         "  Add a prompt field."
                       : "the prompt leaves no token once it is joined with the replies.\n"
                         "  Lengthen it, or set chat_template to another.");
  }
  for (const TokenIds* ids : {&pair.prompt, &pair.chosen, &pair.rejected, &row.example.ids}) {
    if (const auto largest = std::ranges::max_element(*ids);
        largest != ids->end() && *largest >= vocabulary_size) {
      return refusal(row.place, ": this row has token ", *largest, " from ", tools.path.string(),
                     ", outside the model's vocabulary of ", vocabulary_size,
                     ".\n  Set tokenizer_name_or_path to this model's own tokenizer.");
    }
  }
  return absl::OkStatus();
}

absl::Status encode_passage(const Passage& passage, const TextTools& tools, ParsedRow& row) {
  if (row.is_pair()) {
    ASSIGN_OR_RETURN(row.pair, encode_pair(passage, *tools.tokenizer, tools.special));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(row.example, encode_example(passage, *tools.tokenizer, tools.special));
  if (row.labels_everything) {
    row.example.labels = row.example.ids;
  }
  return absl::OkStatus();
}

absl::Status in_row(const ParsedRow& row, const absl::Status& status) {
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(row.place, ": ", status.message()));
}

bool reads_field(const JinjaTemplate* jinja, const std::string& key) {
  if (key == "role" || key == "content" || key == "weight") {
    return true;
  }
  // A template gets a message's reasoning under the first two of its three names.
  const bool is_reasoning = key == "reasoning_content" || key == "thinking" || key == "reasoning";
  const auto mentions = [&](const std::string& field) { return jinja->mentions_field(field); };
  return jinja != nullptr && (mentions(key) || (is_reasoning && (mentions("reasoning_content") ||
                                                                 mentions("thinking"))));
}

// What the template, or the lack of one, passes over.
void add_unread_fields(const JinjaTemplate* jinja, const TextOptions& options, ParsedRow& row) {
  const auto note_variable = [&](const std::string& name, const char* where) {
    if (jinja == nullptr || !jinja->mentions(name)) {
      row.unread_fields.push_back(where + name);
    }
  };
  if (!row.tools.is_null()) {
    note_variable("tools", "");
  }
  for (const Json* variables : {&std::as_const(row.variables), &options.variables}) {
    for (const auto& [name, value] : variables->items()) {
      note_variable(name, "chat_template_kwargs.");
    }
  }
  for (const Json* messages : {&row.messages, &row.chosen, &row.rejected}) {
    for (const Json& message : *messages) {
      for (const auto& [key, value] : message.items()) {
        if (!reads_field(jinja, key)) {
          row.unread_fields.push_back("messages." + key);
        }
      }
    }
  }
}

absl::Status encode_with_jinja(const std::vector<ParsedRow*>& rows, const TextTools& tools) {
  if (rows.empty()) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<Passage> passages, tools.jinja->render(rows));
  for (size_t index = 0; index < rows.size(); ++index) {
    ParsedRow& row = *rows[index];
    RETURN_IF_ERROR(in_row(row, encode_passage(passages[index], tools, row)));
  }
  return absl::OkStatus();
}

absl::Status encode_texts(const std::vector<ParsedRow*>& rows, const TextTools& tools,
                          const DataOptions& options) {
  std::vector<ParsedRow*> for_jinja;
  for (ParsedRow* row : rows) {
    row->has_template = (tools.jinja || tools.format != ChatTemplate::kNone) &&
                        (row->form == RecordForm::kMessages ||
                         (row->form == RecordForm::kStrings && !options.chat_template.empty()));
    if (options.text.rules != kTextRules) {
      RETURN_IF_ERROR(in_row(*row, encode_as_version_1(tools.format, *tools.tokenizer, *row)));
    } else if (row->has_template && tools.jinja) {
      add_unread_fields(tools.jinja.get(), options.text, *row);
      for_jinja.push_back(row);
    } else {
      add_unread_fields(nullptr, options.text, *row);
      ASSIGN_OR_RETURN(const Passage passage,
                       (row->has_template ? tools.builtin : tools.plain)->render(*row));
      RETURN_IF_ERROR(in_row(*row, encode_passage(passage, tools, *row)));
    }
  }
  return encode_with_jinja(for_jinja, tools);
}

}  // namespace

absl::Status TextEncoder::encode(std::span<ParsedRow> rows) {
  std::vector<ParsedRow*> texts;
  for (ParsedRow& row : rows) {
    if (row.form != RecordForm::kIds &&
        (row.is_pair() || row.is_prompt() || row.learns_anything())) {
      texts.push_back(&row);
    }
  }
  if (texts.empty()) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const TextTools* tools, load(texts.front()->place));
  RETURN_IF_ERROR(encode_texts(texts, *tools, options_));
  for (const ParsedRow* row : texts) {
    RETURN_IF_ERROR(check_ids(*row, *tools, options_.vocabulary_size));
  }
  return absl::OkStatus();
}

const TextTools* TextEncoder::tools() const {
  const std::scoped_lock lock(mutex_);
  return tools_ && tools_->ok() ? &**tools_ : nullptr;
}

absl::StatusOr<const TextTools*> TextEncoder::load(const std::string& place) {
  if (!options_.find_tokenizer) {
    return refusal(place, ": this row holds text, and there is no tokenizer.\n  Set ",
                   "tokenizer_name_or_path, or give token ids.");
  }
  const std::scoped_lock lock(mutex_);
  if (!tools_) {
    tools_ = TextTools::load(options_);
  }
  RETURN_IF_ERROR(tools_->status());
  return &**tools_;
}

}  // namespace lockstep

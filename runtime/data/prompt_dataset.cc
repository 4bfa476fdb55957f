// Prompts that wait for sampled replies, each with the rest of its row.
#include <cstring>
#include <set>

#include "absl/strings/str_join.h"

#include "runtime/data/encoded_rows.h"
#include "runtime/data/example_text.h"
#include "runtime/data/fields.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/messages.h"
#include "runtime/data/progress.h"
#include "runtime/data/row_remarks.h"
#include "runtime/data/sequences.h"
#include "runtime/text/model_files.h"

namespace lockstep {
namespace {

absl::StatusOr<ParsedRow> parse_text(const Record& record, const DataOptions& options) {
  const Json& given = record.object["prompt"];
  ParsedRow row = start_row(
      record, given.is_string() ? RecordForm::kStrings : RecordForm::kMessages, {"prompt"});
  ASSIGN_OR_RETURN(row.messages, read_messages(record, "prompt", "user"));
  if (given.is_string() && is_blank(row.messages.back())) {
    return bad_value(record, "prompt", given, "which is empty", "Fill it in, or remove the row.");
  }
  if (is_reply(row.messages.back())) {
    return bad_value(record, "the last message of the prompt", content_of(row.messages.back()),
                     "the assistant's", "End the prompt with the message that a reply answers.");
  }
  RETURN_IF_ERROR(read_setting(record, options.text, row));
  return row;
}

absl::StatusOr<ParsedRow> parse_prompt(const Record& record, const DataOptions& options) {
  ParsedRow row;
  if (has_field(record, "prompt_ids")) {
    row = start_row(record, RecordForm::kIds, {"prompt", "prompt_ids"});
    ASSIGN_OR_RETURN(row.example.ids,
                     read_token_ids(record, "prompt_ids", options.vocabulary_size));
  } else {
    RETURN_IF_ERROR(
        require_fields(record, {"prompt"}, "A row to sample from has prompt, or else prompt_ids."));
    ASSIGN_OR_RETURN(row, parse_text(record, options));
  }
  row.record = record.object;
  return row;
}

// Four bytes to a number, filled up with zeros.
TokenIds as_numbers(const std::string& text) {
  TokenIds numbers(text.size() / sizeof(int32_t) + 1);
  std::memcpy(numbers.data(), text.data(), text.size());
  return numbers;
}

// A row is three stored sequences: its prompt, its record and its place.
class PromptDataset final : public Dataset {
 public:
  static absl::StatusOr<std::unique_ptr<Dataset>> load(const RowSource& source,
                                                       const DataOptions& options) {
    auto dataset = std::make_unique<PromptDataset>(source);
    ASSIGN_OR_RETURN(dataset->stored_, StoredSequences::create());
    TextEncoder encoder(options);
    const auto walk = [&](const RowVisitor& visit) {
      return for_each_row(source, visit, options.most_records);
    };
    RETURN_IF_ERROR(for_each_encoded_row(
        {.name = source.name, .noun = "prompt", .walk = walk, .parse = parse_prompt}, options,
        encoder, [&](ParsedRow& row) { return dataset->add(row, options, encoder.tools()); }));
    if (dataset->size() == 0) {
      return refusal(source.name, ": has no rows.\n  Give it at least one, as ",
                     R"({"prompt": "..."}.)");
    }
    RETURN_IF_ERROR(dataset->stored_->flush());
    return dataset;
  }

  explicit PromptDataset(RowSource source) : source_(std::move(source)), cut_(source_) {}

  int64_t size() const override { return stored_->size() / kParts; }

  absl::StatusOr<Row> row(int64_t index) const override {
    ReplyGroup group;
    ASSIGN_OR_RETURN(group.prompt, read(kParts * index));
    ASSIGN_OR_RETURN(group.record, read_text(kParts * index + 1));
    ASSIGN_OR_RETURN(group.place, place(index));
    return Row{.groups = {std::move(group)}};
  }

  absl::StatusOr<std::string> place(int64_t index) const override {
    return read_text(kParts * index + 2);
  }

  uint64_t fingerprint() const override { return fingerprint_.value(); }
  TextFacts text_facts() const override { return facts_; }

  std::string report() const override {
    std::string text = absl::StrCat(source_.name, ": ", counted(size(), "prompt"), "; ");
    absl::StrAppend(&text, cut_.count() == 0 ? "nothing cut"
                                             : absl::StrCat(counted(cut_.count(), "prompt"),
                                                            " cut at the front to max_prompt_len, ",
                                                            cut_.where()));
    if (!unread_.empty()) {
      absl::StrAppend(&text, "; not part of a prompt: ", excerpt(absl::StrJoin(unread_, ", ")));
    }
    return text +
           (lacks_template_ ? "; messages are joined as plain text, with no chat template" : "");
  }

 private:
  static constexpr int64_t kParts = 3;
  static constexpr size_t kMostNamedFields = 16;

  absl::Status add(ParsedRow& row, const DataOptions& options, const TextTools* tools) {
    TokenIds& ids = row.example.ids;
    if (ids.empty()) {
      return refusal(row.place, ": the prompt has no token.\n  Fill it in, or remove the row.");
    }
    if (std::ssize(ids) > options.prompt_limit) {
      cut_.add(row);
      ids.erase(ids.begin(), ids.end() - options.prompt_limit);
    }
    const std::string record = row.record.dump(-1, ' ', false, Json::error_handler_t::replace);
    const Row item = {.groups = {{.prompt = ids, .record = record}}};
    note(row, item, row.form == RecordForm::kIds ? nullptr : tools);
    RETURN_IF_ERROR(options.observe ? options.observe(item) : absl::OkStatus());
    RETURN_IF_ERROR(stored_->append(ids));
    RETURN_IF_ERROR(stored_->append(as_numbers(record)));
    return stored_->append(as_numbers(row.place));
  }

  // The fields that rewards read are part of the data, but not their order or the prompt's form.
  void note(const ParsedRow& row, const Row& item, const TextTools* tools) {
    SortedJson others = row.record;
    others.erase("prompt");
    others.erase("prompt_ids");
    fingerprint_.add_list(row.example.ids);
    fingerprint_.add_list(as_numbers(others.dump(-1, ' ', false, Json::error_handler_t::replace)));
    if (size() == 0) {
      facts_.first_example = show_briefly(item, tools);
    }
    facts_.has_text |= tools != nullptr;
    facts_.is_dated |= row.has_template && tools != nullptr && tools->jinja &&
                       tools->jinja->mentions(kDateFunction);
    lacks_template_ |= row.form == RecordForm::kMessages && !row.has_template;
    if (unread_.size() < kMostNamedFields) {
      unread_.insert(row.unread_fields.begin(), row.unread_fields.end());
    }
  }

  absl::StatusOr<TokenIds> read(int64_t sequence) const {
    ASSIGN_OR_RETURN(const int64_t first, stored_->start(sequence));
    ASSIGN_OR_RETURN(const int64_t end, stored_->start(sequence + 1));
    TokenIds numbers(end - first);
    RETURN_IF_ERROR(stored_->read(first, numbers));
    return numbers;
  }

  absl::StatusOr<std::string> read_text(int64_t sequence) const {
    ASSIGN_OR_RETURN(const TokenIds numbers, read(sequence));
    return std::string(reinterpret_cast<const char*>(numbers.data()));
  }

  const RowSource source_;
  std::unique_ptr<StoredSequences> stored_;
  Fingerprint fingerprint_;
  RowTally cut_;
  std::set<std::string> unread_;
  bool lacks_template_ = false;
  TextFacts facts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Dataset>> load_prompt_dataset(const RowSource& source,
                                                             const DataOptions& options) {
  return PromptDataset::load(source, options);
}

}  // namespace lockstep

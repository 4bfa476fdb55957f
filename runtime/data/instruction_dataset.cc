// SFT data: from a user's file to rows of token ids.
#include <optional>

#include "runtime/data/dataset.h"
#include "runtime/data/fields.h"
#include "runtime/data/instruction_text.h"
#include "runtime/data/labelling.h"
#include "runtime/data/progress.h"
#include "runtime/data/row_writer.h"
#include "runtime/data/text_encoder.h"
#include "runtime/data/truncation.h"

namespace lockstep {
namespace {

// Makes examples that fit a row, and collects what the user should know about them.
class ExampleReader {
 public:
  ExampleReader(const DataOptions& options, ChatTemplate format)
      : options_(options), format_(format), encoder_(options) {}

  // Nothing, if the record has no label.
  absl::StatusOr<std::optional<Example>> read(const Record& record) {
    ASSIGN_OR_RETURN(Example example, holds_ids(record) ? read_ids(record) : read_text(record));
    if (!first_label(example)) {
      if (dropped_++ == 0) {
        first_dropped_line_ = record.line;
      }
      return std::nullopt;
    }
    cuts_.add(truncate_example(example, options_.row_length, options_.prompt_limit));
    return example;
  }

  int64_t dropped() const { return dropped_; }

  std::string remarks() const {
    std::string text = cuts_.count == 0 ? "; nothing cut" : "; " + cuts_.describe("example");
    if (dropped_ > 0) {
      absl::StrAppend(&text, "; ", counted(dropped_, "example"),
                      " dropped for having no label, first on line ", first_dropped_line_);
    } else {
      text += cuts_.count == 0 ? " or dropped" : "; none dropped";
    }
    return text + encoder_.remarks(format_);
  }

 private:
  static bool holds_ids(const Record& record) {
    // A text row may carry either field as an extra one.
    const bool has_text =
        has_field(record, "src") || has_field(record, "prompt") || has_field(record, "messages");
    return has_field(record, "input_ids") && (has_field(record, "labels") || !has_text);
  }

  absl::StatusOr<Example> read_ids(const Record& record) const {
    RETURN_IF_ERROR(require_fields(
        record, {"input_ids", "labels"},
        "An SFT row of token ids has input_ids and labels. To learn every token, repeat the ids."));
    const int64_t size = options_.vocabulary_size;
    Example example;
    ASSIGN_OR_RETURN(example.ids, read_token_ids(record, "input_ids", size));
    ASSIGN_OR_RETURN(example.labels, read_token_ids(record, "labels", size, kNoLabel));
    if (example.labels.size() != example.ids.size()) {
      return bad_value(record, "labels", member(record.object, "labels"),
                       absl::StrCat("of length ", example.labels.size(),
                                    ", but input_ids has length ", example.ids.size()),
                       "Give one label for each id, unshifted, with -100 for those to ignore.");
    }
    return example;
  }

  absl::StatusOr<Example> read_text(const Record& record) {
    ASSIGN_OR_RETURN(const InstructionText text, parse_instruction_text(record));
    if (text.messages.empty()) {
      return Example{};
    }
    ASSIGN_OR_RETURN(const Tokenizer* tokenizer, encoder_.tokenizer(record.place));
    encoder_.note(text.messages.size() - 1, format_);
    absl::StatusOr<Example> example = label_conversation(text, format_, *tokenizer);
    if (!example.ok()) {
      return refusal(record.place, ": in this example, ", example.status().message());
    }
    ASSIGN_OR_RETURN(example->ids,
                     encoder_.checked(record.place, "this example", std::move(example->ids)));
    return example;
  }

  const DataOptions& options_;
  ChatTemplate format_;
  TextEncoder encoder_;
  CutTally cuts_;
  int64_t dropped_ = 0;
  int64_t first_dropped_line_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Dataset>> load_instruction_dataset(const std::filesystem::path& file,
                                                                  const DataOptions& options) {
  ASSIGN_OR_RETURN(const ChatTemplate format, parse_chat_template(options.chat_template));
  ASSIGN_OR_RETURN(RowWriter writer, RowWriter::create(options.row_length, options.packing));
  ExampleReader reader(options, format);
  Progress progress(options.show_progress);
  RETURN_IF_ERROR(for_each_record(
      file,
      [&](const Record& record) -> absl::Status {
        progress.update(file.native(), writer.added() + reader.dropped(), "example",
                        record.share_read);
        ASSIGN_OR_RETURN(const std::optional<Example> example, reader.read(record));
        return example ? writer.add(*example) : absl::OkStatus();
      },
      options.most_records));
  if (writer.added() == 0 && reader.dropped() > 0) {
    return refusal(file.string(), ": has no label in its ", counted(reader.dropped(), "example"),
                   ".\n  Give them a reply from the assistant, or labels other than -100.");
  }
  if (writer.added() == 0) {
    return refusal(file.string(), ": has no rows.\n  Give it at least one example, as ",
                   R"({"prompt": "...", "completion": "..."}.)");
  }
  return writer.finish(file.string(), "example", reader.remarks());
}

}  // namespace lockstep

// DPO data: from a user's file to rows of token ids.
#include "runtime/data/dataset.h"
#include "runtime/data/fields.h"
#include "runtime/data/preference_text.h"
#include "runtime/data/progress.h"
#include "runtime/data/row_writer.h"
#include "runtime/data/text_encoder.h"
#include "runtime/data/truncation.h"

namespace lockstep {
namespace {

// Makes pairs that fit a row, and collects what the user should know about them.
class PairReader {
 public:
  PairReader(const DataOptions& options, ChatTemplate format)
      : options_(options), format_(format), encoder_(options) {}

  absl::StatusOr<PreferencePair> read(const Record& record) {
    ASSIGN_OR_RETURN(PreferencePair pair, holds_ids(record) ? read_ids(record) : read_text(record));
    cuts_.add(truncate_pair(pair, options_.row_length, options_.prompt_limit));
    equal_pairs_ += pair.chosen == pair.rejected ? 1 : 0;
    return pair;
  }

  std::string remarks() const {
    std::string text = cuts_.count == 0
                           ? "; nothing cut or dropped"
                           : absl::StrCat("; ", cuts_.describe("pair"), "; none dropped");
    if (equal_pairs_ > 0) {
      absl::StrAppend(&text, "; ", counted(equal_pairs_, "pair"), " with equal replies");
    }
    if (common_starts_ > 0) {
      absl::StrAppend(&text, "; ", counted(common_starts_, "prompt"),
                      " taken from the common start of chosen and rejected");
    }
    return text + encoder_.remarks(format_);
  }

 private:
  static bool holds_ids(const Record& record) {
    // A text row may carry its prompt's ids as an extra field.
    return has_field(record, "chosen_ids") || has_field(record, "rejected_ids") ||
           (has_field(record, "prompt_ids") && !has_field(record, "chosen") &&
            !has_field(record, "response"));
  }

  absl::StatusOr<PreferencePair> read_ids(const Record& record) const {
    RETURN_IF_ERROR(
        require_fields(record, {"prompt_ids", "chosen_ids", "rejected_ids"},
                       "A DPO row of token ids has prompt_ids, chosen_ids and rejected_ids."));
    const int64_t size = options_.vocabulary_size;
    PreferencePair pair;
    ASSIGN_OR_RETURN(pair.prompt, read_token_ids(record, "prompt_ids", size));
    ASSIGN_OR_RETURN(pair.chosen, read_token_ids(record, "chosen_ids", size));
    ASSIGN_OR_RETURN(pair.rejected, read_token_ids(record, "rejected_ids", size));
    return pair;
  }

  absl::StatusOr<PreferencePair> read_text(const Record& record) {
    ASSIGN_OR_RETURN(const PreferenceText text, parse_preference_text(record));
    const std::string& place = record.place;
    ASSIGN_OR_RETURN(const Tokenizer* tokenizer, encoder_.tokenizer(place));
    const ChatTemplate format = text.is_common_start ? ChatTemplate::kNone : format_;
    common_starts_ += text.is_common_start ? 1 : 0;
    encoder_.note(text.prompt.size(), format);
    PreferencePair pair;
    ASSIGN_OR_RETURN(pair.prompt,
                     encoder_.checked(place, "the prompt",
                                      encode_conversation(text.prompt, format, *tokenizer)));
    ASSIGN_OR_RETURN(pair.chosen, encoder_.checked(place, "the chosen reply",
                                                   tokenizer->encode_reply(text.chosen)));
    ASSIGN_OR_RETURN(pair.rejected, encoder_.checked(place, "the rejected reply",
                                                     tokenizer->encode_reply(text.rejected)));
    return pair;
  }

  const DataOptions& options_;
  ChatTemplate format_;
  TextEncoder encoder_;
  CutTally cuts_;
  int64_t equal_pairs_ = 0;
  int64_t common_starts_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Dataset>> load_preference_dataset(const std::filesystem::path& file,
                                                                 const DataOptions& options) {
  ASSIGN_OR_RETURN(const ChatTemplate format, parse_chat_template(options.chat_template));
  ASSIGN_OR_RETURN(RowWriter writer, RowWriter::create(options.row_length, options.packing));
  PairReader reader(options, format);
  Progress progress(options.show_progress);
  RETURN_IF_ERROR(for_each_record(
      file,
      [&](const Record& record) -> absl::Status {
        progress.update(file.native(), writer.added(), "pair", record.share_read);
        ASSIGN_OR_RETURN(const PreferencePair pair, reader.read(record));
        return writer.add(pair);
      },
      options.most_records));
  if (writer.added() == 0) {
    return refusal(file.string(), ": has no rows.\n  Give it at least one pair, as ",
                   R"({"prompt": "...", "chosen": "...", "rejected": "..."}.)");
  }
  return writer.finish(file.string(), "pair", reader.remarks());
}

}  // namespace lockstep

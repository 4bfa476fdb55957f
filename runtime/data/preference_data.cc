#include "runtime/data/preference_data.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"

#include "runtime/data/fields.h"
#include "runtime/data/preference_text.h"
#include "runtime/data/truncation.h"

namespace lockstep {
namespace {

std::string counted(int64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// Collects a file's pairs, each cut to fit a row, and what the user should know about them.
class PairReader {
 public:
  PairReader(const PreferenceOptions& options, ChatTemplate format)
      : options_(options), format_(format) {}

  absl::Status add(const Record& record) {
    ASSIGN_OR_RETURN(PreferencePair pair, holds_ids(record) ? read_ids(record) : read_text(record));
    const TokensCut cut = truncate_pair(pair, options_.row_length, options_.prompt_limit);
    cut_.prompt += cut.prompt;
    cut_.replies += cut.replies;
    cut_pairs_ += cut.prompt + cut.replies > 0 ? 1 : 0;
    equal_pairs_ += pair.chosen == pair.rejected ? 1 : 0;
    pairs_.push_back(std::move(pair));
    return absl::OkStatus();
  }

  std::vector<PreferencePair>& pairs() { return pairs_; }

  std::string remarks() const {
    std::string text = "; nothing cut or dropped";
    if (cut_pairs_ > 0) {
      text = absl::StrCat("; ", counted(cut_pairs_, "pair"), " cut to fit, by ",
                          counted(cut_.prompt, "prompt token"), " and ",
                          counted(cut_.replies, "reply token"), "; none dropped");
    }
    if (equal_pairs_ > 0) {
      absl::StrAppend(&text, "; ", counted(equal_pairs_, "pair"), " with equal replies");
    }
    if (common_starts_ > 0) {
      absl::StrAppend(&text, "; ", counted(common_starts_, "prompt"),
                      " taken from the common start of chosen and rejected");
    }
    if (bare_conversations_ > 0) {
      absl::StrAppend(&text, "; ", counted(bare_conversations_, "conversation"),
                      " joined without role markers, as chat_template is not set");
    }
    if (tokenizer_ != nullptr && !has_markers(*tokenizer_, format_)) {
      absl::StrAppend(&text, "; this tokenizer has no tokens for the markers of chat_template ",
                      options_.chat_template, ", and spells them in pieces");
    }
    return text;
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
    RETURN_IF_ERROR(load_tokenizer(record));
    const ChatTemplate format = text.is_common_start ? ChatTemplate::kNone : format_;
    common_starts_ += text.is_common_start ? 1 : 0;
    bare_conversations_ += format == ChatTemplate::kNone && text.prompt.size() > 1 ? 1 : 0;
    PreferencePair pair;
    ASSIGN_OR_RETURN(pair.prompt, checked(record, "the prompt",
                                          encode_conversation(text.prompt, format, *tokenizer_)));
    ASSIGN_OR_RETURN(pair.chosen,
                     checked(record, "the chosen reply", tokenizer_->encode_reply(text.chosen)));
    ASSIGN_OR_RETURN(pair.rejected, checked(record, "the rejected reply",
                                            tokenizer_->encode_reply(text.rejected)));
    return pair;
  }

  absl::Status load_tokenizer(const Record& record) {
    if (tokenizer_ != nullptr) {
      return absl::OkStatus();
    }
    if (!options_.find_tokenizer) {
      return refusal(record.place, ": this row holds text, and there is no tokenizer.\n  Set ",
                     "tokenizer_name_or_path, or give rows of token ids.");
    }
    ASSIGN_OR_RETURN(tokenizer_path_, options_.find_tokenizer());
    ASSIGN_OR_RETURN(tokenizer_, Tokenizer::load(tokenizer_path_));
    return absl::OkStatus();
  }

  absl::StatusOr<TokenIds> checked(const Record& record, const std::string& what,
                                   absl::StatusOr<TokenIds> ids) const {
    if (!ids.ok()) {
      return refusal(record.place, ": in ", what, ", ", ids.status().message());
    }
    if (ids->empty()) {
      return refusal(record.place, ": ", what, " gives no tokens with ", tokenizer_path_.string(),
                     ".\n  Fill it in, or remove the row.");
    }
    if (const int32_t largest = std::ranges::max(*ids); largest >= options_.vocabulary_size) {
      return refusal(record.place, ": ", what, " has token ", largest, " from ",
                     tokenizer_path_.string(), ", outside the model's vocabulary of ",
                     options_.vocabulary_size,
                     ".\n  Set tokenizer_name_or_path to this model's own tokenizer.");
    }
    return ids;
  }

  const PreferenceOptions& options_;
  ChatTemplate format_;
  std::filesystem::path tokenizer_path_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::vector<PreferencePair> pairs_;
  TokensCut cut_;
  int64_t cut_pairs_ = 0;
  int64_t equal_pairs_ = 0;
  int64_t common_starts_ = 0;
  int64_t bare_conversations_ = 0;
};

}  // namespace

absl::StatusOr<PreferenceData> load_preference_data(const PreferenceOptions& options) {
  ASSIGN_OR_RETURN(const ChatTemplate format, parse_chat_template(options.chat_template));
  PairReader reader(options, format);
  RETURN_IF_ERROR(
      for_each_record(options.file, [&](const Record& record) { return reader.add(record); }));
  std::vector<PreferencePair>& pairs = reader.pairs();
  if (pairs.empty()) {
    return refusal(options.file.string(), ": has no rows.\n  Give it at least one pair, as ",
                   R"({"prompt": "...", "chosen": "...", "rejected": "..."}.)");
  }
  std::vector<int64_t> lengths;
  lengths.reserve(pairs.size());
  double positions = 0;
  for (const PreferencePair& pair : pairs) {
    positions += static_cast<double>(lengths.emplace_back(pair.positions()));
  }
  PreferenceData data;
  for (const std::vector<size_t>& indices : pack(lengths, options.row_length, options.packing)) {
    PreferenceRow& row = data.rows.emplace_back();
    for (const size_t index : indices) {
      row.push_back(std::move(pairs[index]));
    }
  }
  const double room =
      static_cast<double>(data.rows.size()) * static_cast<double>(options.row_length);
  data.report =
      absl::StrFormat("%s: %s in %s of %d positions, %.0f%% full%s.", options.file.string(),
                      counted(std::ssize(lengths), "pair"), counted(std::ssize(data.rows), "row"),
                      options.row_length, 100 * positions / room, reader.remarks());
  return data;
}

}  // namespace lockstep

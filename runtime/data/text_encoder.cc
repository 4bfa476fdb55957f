#include "runtime/data/text_encoder.h"

#include <algorithm>

#include "runtime/data/progress.h"

namespace lockstep {

absl::StatusOr<const Tokenizer*> TextEncoder::tokenizer(const std::string& place) {
  if (tokenizer_ == nullptr) {
    if (!options_.find_tokenizer) {
      return refusal(place, ": this row holds text, and there is no tokenizer.\n  Set ",
                     "tokenizer_name_or_path, or give token ids.");
    }
    ASSIGN_OR_RETURN(path_, options_.find_tokenizer());
    ASSIGN_OR_RETURN(tokenizer_, Tokenizer::load(path_, options_.model_type));
  }
  return tokenizer_.get();
}

absl::StatusOr<TokenIds> TextEncoder::checked(const std::string& place, const std::string& what,
                                              absl::StatusOr<TokenIds> ids) const {
  if (!ids.ok()) {
    return refusal(place, ": in ", what, ", ", ids.status().message());
  }
  if (ids->empty()) {
    return refusal(place, ": ", what, " gives no tokens with ", path_.string(),
                   ".\n  Fill it in, or remove the row.");
  }
  if (const int32_t largest = std::ranges::max(*ids); largest >= options_.vocabulary_size) {
    return refusal(place, ": ", what, " has token ", largest, " from ", path_.string(),
                   ", outside the model's vocabulary of ", options_.vocabulary_size,
                   ".\n  Set tokenizer_name_or_path to this model's own tokenizer.");
  }
  return ids;
}

void TextEncoder::note(size_t prompt_messages, ChatTemplate format) {
  bare_conversations_ += format == ChatTemplate::kNone && prompt_messages > 1 ? 1 : 0;
}

std::string TextEncoder::remarks(ChatTemplate format) const {
  std::string text;
  if (bare_conversations_ > 0) {
    absl::StrAppend(&text, "; ", counted(bare_conversations_, "conversation"),
                    " joined without role markers, as chat_template is not set");
  }
  if (tokenizer_ != nullptr && !has_markers(*tokenizer_, format)) {
    absl::StrAppend(&text, "; this tokenizer has no tokens for the markers of chat_template ",
                    options_.chat_template, ", and spells them in pieces");
  }
  return text;
}

}  // namespace lockstep

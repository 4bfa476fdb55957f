#include "runtime/data/labelling.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// For each reply, the tokens between it and the reply before.
using Gaps = std::vector<TokenIds>;

bool is_reply(const Message& message) { return message.role == "assistant"; }

int32_t closing_token(ChatTemplate format, const Tokenizer& tokenizer) {
  std::optional<int32_t> marker;
  if (format == ChatTemplate::kChatMl) {
    marker = tokenizer.find("<|im_end|>");
  } else if (format == ChatTemplate::kLlama3) {
    marker = tokenizer.find("<|eot_id|>");
  }
  return marker.value_or(tokenizer.special_tokens().end_of_sequence);
}

// Without a template, a turn does not depend on those before it.
absl::StatusOr<Gaps> plain_gaps(const Conversation& messages, const Tokenizer& tokenizer) {
  Gaps gaps;
  Conversation turn;
  for (const Message& message : messages) {
    if (!is_reply(message)) {
      turn.push_back(message);
      continue;
    }
    ASSIGN_OR_RETURN(TokenIds gap, encode_conversation(turn, ChatTemplate::kNone, tokenizer));
    if (!gaps.empty()) {
      gap.insert(gap.begin(), tokenizer.special_tokens().end_of_sequence);
    }
    gaps.push_back(std::move(gap));
    turn.clear();
  }
  return gaps;
}

// The prompt of the last reply, with `filler` for each earlier one.
absl::StatusOr<TokenIds> encode_with_filler(Conversation messages, const char* filler,
                                            ChatTemplate format, const Tokenizer& tokenizer) {
  messages.pop_back();
  for (Message& message : messages) {
    if (is_reply(message)) {
      message.content = filler;
    }
  }
  return encode_conversation(messages, format, tokenizer);
}

// A template may number its turns, so it has to see them all, and encoding every prefix would be
// quadratic. Instead the conversation is encoded twice, with a different digit standing in for the
// replies: they belong where the two differ. Tokenizers do not join a digit to markup.
absl::StatusOr<Gaps> template_gaps(const Conversation& messages, ChatTemplate format,
                                   const Tokenizer& tokenizer) {
  const int64_t replies = std::ranges::count_if(messages, is_reply);
  ASSIGN_OR_RETURN(const TokenIds zeros, encode_with_filler(messages, "0", format, tokenizer));
  if (replies == 1) {
    return Gaps{zeros};
  }
  ASSIGN_OR_RETURN(const TokenIds ones, encode_with_filler(messages, "1", format, tokenizer));
  Gaps gaps(1);
  for (size_t index = 0; index < std::min(zeros.size(), ones.size()); ++index) {
    if (zeros[index] == ones[index]) {
      gaps.back().push_back(zeros[index]);
    } else {
      gaps.emplace_back();
    }
  }
  if (zeros.size() != ones.size() || std::ssize(gaps) != replies) {
    return refusal("the earlier replies cannot be told from the markup of this chat_template.\n  ",
                   "Use the model's own template and tokenizer, or give input_ids and labels.");
  }
  return gaps;
}

}  // namespace

absl::StatusOr<Example> label_conversation(const InstructionText& text, ChatTemplate format,
                                           const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const Gaps gaps, format == ChatTemplate::kNone
                                        ? plain_gaps(text.messages, tokenizer)
                                        : template_gaps(text.messages, format, tokenizer));
  const int32_t closing = closing_token(format, tokenizer);
  Example example;
  auto gap = gaps.begin();
  for (size_t index = 0; index < text.messages.size(); ++index) {
    if (!is_reply(text.messages[index])) {
      continue;
    }
    const std::string_view content = text.messages[index].content;
    ASSIGN_OR_RETURN(const TokenIds reply,
                     tokenizer.encode(format == ChatTemplate::kLlama3 ? strip(content) : content));
    append(example.ids, *gap++);
    // The labels may be one ahead: the last closing label falls on the first token of this gap.
    example.labels.resize(example.ids.size(), kNoLabel);
    append(example.ids, reply);
    if (index >= text.context && !strip(content).empty()) {
      append(example.labels, reply);
      example.labels.push_back(closing);
    }
  }
  example.ids.push_back(closing);
  return example;
}

}  // namespace lockstep

#include "runtime/data/version_1_text.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>

#include "runtime/data/messages.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// For each reply, the tokens between it and the reply before.
using Gaps = std::vector<TokenIds>;

bool is_answer(const Message& message) { return message.role == "assistant"; }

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
    if (!is_answer(message)) {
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
    if (is_answer(message)) {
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
  const int64_t replies = std::ranges::count_if(messages, is_answer);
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

// The first `context` messages get no labels. The last message is a reply to learn.
absl::StatusOr<Example> label_conversation(const Conversation& messages, size_t context,
                                           ChatTemplate format, const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const Gaps gaps, format == ChatTemplate::kNone
                                        ? plain_gaps(messages, tokenizer)
                                        : template_gaps(messages, format, tokenizer));
  const int32_t closing = closing_token(format, tokenizer);
  Example example;
  auto gap = gaps.begin();
  for (size_t index = 0; index < messages.size(); ++index) {
    if (!is_answer(messages[index])) {
      continue;
    }
    const std::string_view content = messages[index].content;
    ASSIGN_OR_RETURN(const TokenIds reply,
                     tokenizer.encode(format == ChatTemplate::kLlama3 ? strip(content) : content));
    append(example.ids, *gap++);
    // The labels may be one ahead: the last closing label falls on the first token of this gap.
    example.labels.resize(example.ids.size(), kNoLabel);
    append(example.ids, reply);
    if (index >= context && !strip(content).empty()) {
      append(example.labels, reply);
      example.labels.push_back(closing);
    }
  }
  example.ids.push_back(closing);
  return example;
}

Conversation conversation_of(const Json& messages) {
  Conversation conversation;
  for (const Json& message : messages) {
    conversation.push_back({.role = message["role"], .content = content_of(message)});
  }
  return conversation;
}

// In bytes. Each reply keeps a character, and the space before its first word.
size_t common_start(const std::string& chosen, const std::string& rejected) {
  size_t length = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  length = std::min(length, std::max<size_t>(std::min(chosen.size(), rejected.size()), 1) - 1);
  while (length > 0 && is_continuation_byte(chosen[length])) {
    --length;
  }
  return length > 0 && chosen[length - 1] == ' ' ? length - 1 : length;
}

absl::Status encode_pair(ChatTemplate format, const Tokenizer& tokenizer, ParsedRow& row) {
  Conversation prompt = conversation_of(row.messages);
  const std::string& chosen = content_of(row.chosen.back());
  const std::string& rejected = content_of(row.rejected.back());
  size_t shared = 0;
  if (row.form == RecordForm::kWholeText) {
    shared = common_start(chosen, rejected);
    prompt = {{.role = "user", .content = chosen.substr(0, shared)}};
    format = ChatTemplate::kNone;
  }
  ASSIGN_OR_RETURN(row.pair.prompt, encode_conversation(prompt, format, tokenizer));
  ASSIGN_OR_RETURN(row.pair.chosen, tokenizer.encode_reply(chosen.substr(shared)));
  ASSIGN_OR_RETURN(row.pair.rejected, tokenizer.encode_reply(rejected.substr(shared)));
  return absl::OkStatus();
}

void keep_only(const std::set<std::string>& keys, Json& object) {
  for (auto item = object.begin(); item != object.end();) {
    item = keys.contains(item.key()) ? std::next(item) : object.erase(item);
  }
}

}  // namespace

Record as_version_1_reads(Record record) {
  static const std::set<std::string> kFields = {
      "prompt_ids", "chosen_ids", "rejected_ids", "input_ids", "labels",
      "src",        "tgt",        "response",     "sort",      "prompt",
      "chosen",     "completion", "rejected",     "messages",  "text"};
  keep_only(kFields, record.object);
  for (Json& field : record.object) {
    for (Json& item : field) {
      if (item.is_object() && field.is_array()) {
        keep_only({"role", "content"}, item);
      }
    }
  }
  return record;
}

absl::Status encode_as_version_1(ChatTemplate format, const Tokenizer& tokenizer, ParsedRow& row) {
  if (row.is_pair()) {
    return encode_pair(format, tokenizer, row);
  }
  if (row.form == RecordForm::kWholeText) {
    ASSIGN_OR_RETURN(row.example.ids, tokenizer.encode_reply(content_of(row.messages.front())));
    row.example.labels = row.example.ids;
    return absl::OkStatus();
  }
  Conversation messages = conversation_of(row.messages);
  while (!messages.empty() && !row.learns(messages.size() - 1)) {
    messages.pop_back();
  }
  if (!messages.empty()) {
    ASSIGN_OR_RETURN(row.example, label_conversation(messages, row.context, format, tokenizer));
  }
  return absl::OkStatus();
}

}  // namespace lockstep

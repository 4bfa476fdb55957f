// Turns a conversation into the prompt for the assistant's next reply.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

struct Message {
  std::string role;  // "system", "user" or "assistant".
  std::string content;

  bool operator==(const Message&) const = default;
};

using Conversation = std::vector<Message>;

enum class ChatTemplate { kNone, kChatMl, kLlama3, kChatGlm2 };

// A turn is: before_role, the role, after_role, the content, end_of_turn, between_turns.
struct TurnMarkup {
  const char* opening = "";  // A token that starts the conversation, if the tokenizer has it.
  const char* before_role;
  const char* after_role;
  const char* end_of_turn;
  const char* between_turns = "";
  bool strips_content = false;
};

// Of kChatMl or kLlama3.
const TurnMarkup& markup_of(ChatTemplate format);

// The empty name means none.
absl::StatusOr<ChatTemplate> parse_chat_template(const std::string& name);

// With kNone, roles leave no trace in the text: what is said before each reply is encoded as a
// prompt, and each earlier reply as a reply, so that every turn looks like a single-turn example.
absl::StatusOr<TokenIds> encode_conversation(const Conversation& conversation, ChatTemplate format,
                                             const Tokenizer& tokenizer);

// False if the tokenizer spells the template's markers in pieces, which suggests a wrong template.
bool has_markers(const Tokenizer& tokenizer, ChatTemplate format);

}  // namespace lockstep

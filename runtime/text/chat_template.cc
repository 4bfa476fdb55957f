#include "runtime/text/chat_template.h"

#include "absl/strings/str_join.h"

#include "runtime/io/json.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

constexpr TurnMarkup kChatMlMarkup = {.before_role = "<|im_start|>",
                                      .after_role = "\n",
                                      .end_of_turn = "<|im_end|>",
                                      .between_turns = "\n"};

constexpr TurnMarkup kLlama3Markup = {.opening = "<|begin_of_text|>",
                                      .before_role = "<|start_header_id|>",
                                      .after_role = "<|end_header_id|>\n\n",
                                      .end_of_turn = "<|eot_id|>",
                                      .strips_content = true};

absl::StatusOr<TokenIds> encode_marked_up(const Conversation& conversation,
                                          const TurnMarkup& markup, const Tokenizer& tokenizer) {
  std::string text;
  for (const auto& [role, content] : conversation) {
    absl::StrAppend(&text, markup.before_role, role, markup.after_role,
                    markup.strips_content ? std::string(strip(content)) : content,
                    markup.end_of_turn, markup.between_turns);
  }
  absl::StrAppend(&text, markup.before_role, "assistant", markup.after_role);
  ASSIGN_OR_RETURN(TokenIds ids, tokenizer.encode_prompt(text));
  // Some Llama 3 tokenizers add the opening token themselves. It must not be there twice.
  const std::optional<int32_t> opening = tokenizer.find(markup.opening);
  if (opening && (ids.empty() || ids.front() != *opening)) {
    ids.insert(ids.begin(), *opening);
  }
  return ids;
}

absl::StatusOr<TokenIds> encode_plain(const Conversation& conversation,
                                      const Tokenizer& tokenizer) {
  TokenIds ids;
  std::vector<std::string> prompt_parts;
  const auto finish_prompt = [&]() -> absl::Status {
    if (!prompt_parts.empty()) {
      ASSIGN_OR_RETURN(const TokenIds prompt,
                       tokenizer.encode_prompt(absl::StrJoin(prompt_parts, "\n\n")));
      append(ids, prompt);
      prompt_parts.clear();
    }
    return absl::OkStatus();
  };
  for (const auto& [role, content] : conversation) {
    if (role == "assistant") {
      RETURN_IF_ERROR(finish_prompt());
      ASSIGN_OR_RETURN(const TokenIds reply, tokenizer.encode_reply(content));
      append(ids, reply);
    } else if (!content.empty()) {
      prompt_parts.push_back(content);
    }
  }
  RETURN_IF_ERROR(finish_prompt());
  return ids;
}

// There is no place for a system message, so all that is said before a reply is its question.
absl::StatusOr<TokenIds> encode_rounds(const Conversation& conversation,
                                       const Tokenizer& tokenizer) {
  std::string text;
  std::vector<std::string> question;
  int64_t round = 0;
  const auto ask = [&] {
    absl::StrAppend(&text, "[Round ", ++round, "]\n\n问：", absl::StrJoin(question, "\n\n"),
                    "\n\n答：");
    question.clear();
  };
  for (const auto& [role, content] : conversation) {
    if (role == "assistant") {
      ask();
      absl::StrAppend(&text, content, "\n\n");
    } else if (!content.empty()) {
      question.push_back(content);
    }
  }
  ask();
  return tokenizer.encode_prompt(text);
}

}  // namespace

const TurnMarkup& markup_of(ChatTemplate format) {
  return format == ChatTemplate::kChatMl ? kChatMlMarkup : kLlama3Markup;
}

absl::StatusOr<ChatTemplate> parse_chat_template(const std::string& name) {
  if (name.empty()) {
    return ChatTemplate::kNone;
  }
  if (name == "chatml") {
    return ChatTemplate::kChatMl;
  }
  if (name == "llama3") {
    return ChatTemplate::kLlama3;
  }
  if (name == "chatglm2") {
    return ChatTemplate::kChatGlm2;
  }
  return refusal(
      "chat_template ", excerpt(name),
      " is not available.\n  Use \"chatml\", \"llama3\" or \"chatglm2\", or leave it out.");
}

absl::StatusOr<TokenIds> encode_conversation(const Conversation& conversation, ChatTemplate format,
                                             const Tokenizer& tokenizer) {
  if (format == ChatTemplate::kNone) {
    return encode_plain(conversation, tokenizer);
  }
  if (format == ChatTemplate::kChatGlm2) {
    return encode_rounds(conversation, tokenizer);
  }
  return encode_marked_up(conversation, markup_of(format), tokenizer);
}

bool has_markers(const Tokenizer& tokenizer, ChatTemplate format) {
  if (format == ChatTemplate::kChatGlm2) {  // Its rounds are plain text, after this prefix.
    return tokenizer.find("[gMASK]").has_value();
  }
  return format == ChatTemplate::kNone || (tokenizer.find(markup_of(format).before_role) &&
                                           tokenizer.find(markup_of(format).end_of_turn));
}

}  // namespace lockstep

// The chat templates that need no Python, and plain text without any.
#pragma once

#include <string>

#include "common/status.h"
#include "runtime/data/marked_text.h"
#include "runtime/data/parsed_row.h"
#include "runtime/text/chat_template.h"

namespace lockstep {

class BuiltinTemplate {
 public:
  BuiltinTemplate(ChatTemplate format, const Tokenizer& tokenizer);

  // Refuses tool calls, for which these have no markup.
  absl::StatusOr<Passage> render(const ParsedRow& row) const;

  // The same in Jinja, for the saved model.
  std::string source() const;

 private:
  // `row`, if there is one, says which replies are learned.
  std::vector<MarkedText> write(const Json& messages, const ParsedRow* row,
                                bool ends_in_prompt) const;

  ChatTemplate format_;
  std::string opening_;            // The special tokens that start a conversation, spelled out.
  bool can_spell_opening_ = true;  // ChatGLM2 does not find its own in a text.
  bool has_markers_;
};

}  // namespace lockstep

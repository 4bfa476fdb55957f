// Turns a conversation into an example with labels on the assistant's replies.
#pragma once

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/data/instruction_text.h"
#include "runtime/text/chat_template.h"

namespace lockstep {

// Each reply is tokenized on its own, as a model would produce it after its prompt. The position
// after it is labelled with the template's end-of-turn token, or else with EOS, even where the
// template goes on with other text. Empty replies get no label. `text` has a reply to learn.
absl::StatusOr<Example> label_conversation(const InstructionText& text, ChatTemplate format,
                                           const Tokenizer& tokenizer);

}  // namespace lockstep

// The text forms of an SFT row, brought to one shape.
#pragma once

#include <cstddef>

#include "common/status.h"
#include "runtime/io/records.h"
#include "runtime/text/chat_template.h"

namespace lockstep {

struct InstructionText {
  Conversation messages;  // It ends with a reply to learn, or is empty if there is none.
  size_t context = 0;     // This many of the first messages get no labels, whoever says them.
};

absl::StatusOr<InstructionText> parse_instruction_text(const Record& record);

}  // namespace lockstep

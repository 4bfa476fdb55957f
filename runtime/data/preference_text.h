// The text forms of a DPO row, PaddleNLP's and TRL's, brought to one shape.
#pragma once

#include <string>

#include "common/status.h"
#include "runtime/io/records.h"
#include "runtime/text/chat_template.h"

namespace lockstep {

struct PreferenceText {
  Conversation prompt;  // It does not end with the assistant.
  std::string chosen;   // Not empty.
  std::string rejected;
  // The prompt is the common start of two strings. It may end in the middle of a turn, so no chat
  // template can be put around it.
  bool is_common_start = false;
};

absl::StatusOr<PreferenceText> parse_preference_text(const Record& record);

}  // namespace lockstep

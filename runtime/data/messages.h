// Reads conversations, however a data set spells them, as the messages that a chat template takes.
#pragma once

#include <string>

#include "common/status.h"
#include "runtime/data/parsed_row.h"

namespace lockstep {

Json make_message(const std::string& role, const std::string& content);

// These take messages that the functions below have read.
const std::string& content_of(const Json& message);
bool is_reply(const Json& message);
bool is_blank(const Json& message);
bool has_no_weight(const Json& message);

// Both are lists.
Json joined(Json messages, const Json& more);

// At least one message, from {role, content} or ShareGPT's {from, value}, alone or in a list. A
// bare string counts as one message from `role`.
absl::StatusOr<Json> read_messages(const Record& record, const std::string& key,
                                   const std::string& role);

// The same, but it must be a list.
absl::StatusOr<Json> read_conversation(const Record& record, const std::string& key);

// Alpaca's `history`, and then `instruction` with `input` as the user's turn.
absl::StatusOr<Json> read_alpaca_prompt(const Record& record);

// Adds the record's `system`, `tools` and `chat_template_kwargs` to a row that has its messages.
absl::Status read_setting(const Record& record, const TextOptions& options, ParsedRow& row);

}  // namespace lockstep

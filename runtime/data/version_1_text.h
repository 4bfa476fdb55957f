// Version 1 of the rules from text to tokens. A run that began under them keeps them, so that its
// checkpoints meet the rows that they know. They tokenize each reply alone, and know no Jinja.
#pragma once

#include "common/status.h"
#include "runtime/data/parsed_row.h"
#include "runtime/text/chat_template.h"

namespace lockstep {

// Without the fields that version 1 did not read.
Record as_version_1_reads(Record record);

absl::Status encode_as_version_1(ChatTemplate format, const Tokenizer& tokenizer, ParsedRow& row);

}  // namespace lockstep

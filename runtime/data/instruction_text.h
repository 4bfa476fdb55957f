// The forms of an SFT row, brought to one shape.
#pragma once

#include "common/status.h"
#include "runtime/data/parsed_row.h"

namespace lockstep {

// Whether it has the fields of some SFT form, whatever their values.
bool fits_instruction(const Record& record, const TextOptions& options);

absl::StatusOr<ParsedRow> parse_instruction(const Record& record, const DataOptions& options);

// A pretraining row: `text`, or `input_ids`.
absl::StatusOr<ParsedRow> parse_document(const Record& record, const DataOptions& options);

}  // namespace lockstep

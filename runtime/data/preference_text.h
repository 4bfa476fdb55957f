// The forms of a DPO row, brought to one shape.
#pragma once

#include "common/status.h"
#include "runtime/data/parsed_row.h"

namespace lockstep {

// Whether it has the fields of some DPO form, whatever their values.
bool fits_preference(const Record& record);

absl::StatusOr<ParsedRow> parse_preference(const Record& record, const DataOptions& options);

}  // namespace lockstep

// Parses and tokenizes rows on all of a job's threads, and hands them on in their order.
#pragma once

#include <functional>
#include <string>

#include "absl/functional/function_ref.h"

#include "common/status.h"
#include "runtime/data/parsed_row.h"
#include "runtime/data/row_files.h"
#include "runtime/data/text_encoder.h"

namespace lockstep {

using RowWalk = std::function<absl::Status(const RowVisitor&)>;

struct RowReading {
  std::string name;  // This and the noun for a row are for lines of progress.
  const char* noun;
  RowWalk walk;
  absl::StatusOr<ParsedRow> (*parse)(const Record&, const DataOptions&);
};

// `visit` runs on the caller's thread. Neither the rows nor the error depend on the thread count.
absl::Status for_each_encoded_row(const RowReading& reading, const DataOptions& options,
                                  TextEncoder& encoder,
                                  absl::FunctionRef<absl::Status(ParsedRow&)> visit);

}  // namespace lockstep

// Reads the rows of data files as JSON objects. Python reads the formats that are tables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "common/status.h"
#include "runtime/io/records.h"

namespace lockstep {

using RowVisitor = std::function<absl::Status(const Record&)>;

// The usual field that a column of another name stands for. In CSV, that decides whether its cells
// are text or lists.
using FieldOfColumn = std::map<std::string, std::string>;

// A folder that holds several formats equally often is read in the first of them.
enum class RowFormat : uint8_t { kParquet, kArrow, kJson, kCsv, kText, kUnknown };

// By the ending of the name, in upper or lower case, and before one such as ".gz".
RowFormat format_by_name(const std::filesystem::path& file);

bool starts_as_json(const std::filesystem::path& file);

// Each that is not blank is a row of `text`, without the white space at its end, which is invisible
// and which editors add or remove at will.
absl::Status for_each_line_of_text(const std::filesystem::path& file, const RowVisitor& visit);

absl::Status for_each_stored_row(std::span<const std::filesystem::path> files,
                                 const FieldOfColumn& fields, const RowVisitor& visit);

}  // namespace lockstep

#include "runtime/data/row_source.h"

namespace lockstep {

absl::Status for_each_row(const RowSource& source,
                          const std::function<absl::Status(const Record&)>& visit,
                          int64_t most_rows) {
  const auto count = [&](const Record& record) {
    --most_rows;
    return visit(record);
  };
  for (const std::filesystem::path& file : source.files) {
    RETURN_IF_ERROR(for_each_record(file, count, most_rows));
  }
  return absl::OkStatus();
}

Json describe_reading(const RowSource& source) { return source.files.size(); }

}  // namespace lockstep

// Writes tables with pyarrow, and reads rows back in a form that is easy to compare.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "common/installation.h"
#include "runtime/data/row_source.h"
#include "runtime/sources/job_rows.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {

// Runs `code` in `folder`, with pyarrow as `pa` and pyarrow.parquet as `pq`.
inline void run_python(const ScratchFolder& folder, const std::string& code) {
  folder.write(".write.py", "import pyarrow as pa, pyarrow.parquet as pq\n" + code);
  const std::string command =
      absl::StrCat("cd '", folder.path().string(), "' && '", python_program(), "' .write.py");
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor): the words are the test's own.
  ASSERT_EQ(std::system(command.c_str()), 0);
}

// As JSON Lines, with a space for each line break and ' for ".
inline absl::StatusOr<std::string> rows_of(const absl::StatusOr<RowSource>& source,
                                           int64_t most_rows = INT64_MAX) {
  RETURN_IF_ERROR(source.status());
  std::string rows;
  const auto add = [&](const Record& record) {
    absl::StrAppend(&rows, rows.empty() ? "" : " ", record.object.dump());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(for_each_row(*source, add, most_rows));
  std::ranges::replace(rows, '"', '\'');
  return rows;
}

// The rows, or else the message, so that a test that fails shows either.
inline std::string shown(const absl::StatusOr<std::string>& rows) {
  return rows.ok() ? *rows : rows.status().ToString();
}

// Of a job in `folder` with these members of its JSON object.
inline absl::StatusOr<RowSource> source_of_job(const ScratchFolder& folder, const std::string& keys,
                                               DataPart part = DataPart::kTrain) {
  const std::string text = absl::StrCat(R"({"model_name_or_path": "m", )", keys, "}");
  ASSIGN_OR_RETURN(const Job job, read_job(folder.write(".job.json", text), {}));
  return find_rows(job, part);
}

}  // namespace lockstep::testing

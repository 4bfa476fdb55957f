#include "runtime/data/encoded_rows.h"

#include <algorithm>
#include <deque>
#include <future>

#include "runtime/data/progress.h"
#include "runtime/data/version_1_text.h"
#include "runtime/io/text_stream.h"

namespace lockstep {
namespace {

// Enough to outweigh a thread's start and a call to Python, and little enough to hold many.
constexpr size_t kBatchBytes = 256 << 10;
// One thread reads the file, and cannot feed more.
constexpr int kMostThreads = 32;
constexpr size_t kMostEmptyRows = 100'000;

// NOLINTNEXTLINE(misc-no-recursion): the readers limit the depth.
size_t approximate_bytes(const Json& value) {
  size_t bytes = sizeof(Json);
  if (value.is_string()) {
    bytes += value.get_ref<const std::string&>().size();
  } else if (value.is_structured()) {
    for (const Json& item : value) {
      bytes += approximate_bytes(item);
    }
  }
  return bytes;
}

using Batch = absl::StatusOr<std::vector<ParsedRow>>;

struct RunningBatch {
  std::future<Batch> result;
  std::optional<double> share_read;
};

class Pipeline {
 public:
  Pipeline(const RowReading& reading, const DataOptions& options, TextEncoder& encoder,
           absl::FunctionRef<absl::Status(ParsedRow&)> visit)
      : reading_(reading),
        options_(options),
        encoder_(encoder),
        visit_(visit),
        progress_(options.show_progress) {}

  absl::Status add(const Record& record) {
    share_read_ = record.share_read;
    waiting_.push_back(options_.text.rules == kTextRules ? record : as_version_1_reads(record));
    waiting_bytes_ += approximate_bytes(record.object);
    if (waiting_bytes_ >= kBatchBytes) {
      start_batch();
      // One more than there are threads keeps them busy while this one waits for the oldest.
      status_ = finish_batches(options_.threads > 1 ? std::min(options_.threads, kMostThreads) : 0);
    }
    return status_;
  }

  absl::Status finish() {
    RETURN_IF_ERROR(status_);
    start_batch();
    return finish_batches(0);
  }

 private:
  void start_batch() {
    waiting_bytes_ = 0;
    running_.push_back(
        {std::async(options_.threads > 1 ? std::launch::async : std::launch::deferred,
                    [this, records = std::exchange(waiting_, {})] { return encode(records); }),
         share_read_});
  }

  Batch encode(const std::vector<Record>& records) const {
    std::vector<ParsedRow> rows;
    rows.reserve(records.size());
    for (const Record& record : records) {
      ASSIGN_OR_RETURN(rows.emplace_back(), reading_.parse(record, options_));
    }
    RETURN_IF_ERROR(encoder_.encode(rows));
    return rows;
  }

  absl::Status count_if_empty(const ParsedRow& row) {
    const bool is_empty = row.pair.chosen.empty() && row.example.ids.empty();
    if (empty_rows_.admits(is_empty ? 1 : 0, is_empty ? 0 : 1)) {
      return absl::OkStatus();
    }
    return refusal(
        row.place, ": more than ", kMostEmptyRows,
        " empty rows or rows without a reply, and little else, lead up to here.\n  Remove them.");
  }

  absl::Status finish_batches(size_t left_running) {
    for (; running_.size() > left_running; running_.pop_front()) {
      ASSIGN_OR_RETURN(std::vector<ParsedRow> rows, running_.front().result.get());
      for (ParsedRow& row : rows) {
        RETURN_IF_ERROR(count_if_empty(row));
        RETURN_IF_ERROR(visit_(row));
      }
      done_ += std::ssize(rows);
      progress_.update(reading_.name, done_, reading_.noun, running_.front().share_read);
    }
    return absl::OkStatus();
  }

  const RowReading& reading_;
  const DataOptions& options_;
  TextEncoder& encoder_;
  absl::FunctionRef<absl::Status(ParsedRow&)> visit_;
  Progress progress_;
  std::optional<double> share_read_;
  int64_t done_ = 0;
  FillerLimit empty_rows_{kMostEmptyRows};
  absl::Status status_;
  std::vector<Record> waiting_;
  size_t waiting_bytes_ = 0;
  // Last, as its end waits for the threads that use the others.
  std::deque<RunningBatch> running_;
};

}  // namespace

absl::Status for_each_encoded_row(const RowReading& reading, const DataOptions& options,
                                  TextEncoder& encoder,
                                  absl::FunctionRef<absl::Status(ParsedRow&)> visit) {
  Pipeline pipeline(reading, options, encoder, visit);
  absl::Status read = reading.walk([&](const Record& record) { return pipeline.add(record); });
  // A bad row that was read before a bad line is the earlier error.
  RETURN_IF_ERROR(pipeline.finish());
  return read;
}

}  // namespace lockstep

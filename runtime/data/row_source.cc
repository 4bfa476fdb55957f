#include "runtime/data/row_source.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <utility>

#include "runtime/data/row_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Visits some rows each time that it is called, and always the same ones.
using Rows = std::function<absl::Status(const RowVisitor&)>;

// Raised with each change to the rows that some file gives, so that none are kept from before it.
constexpr int kReadingVersion = 1;

// Takes exactly `wanted` of `total` items as they pass, each choice as likely as any other. The
// standard fixes the generator's numbers, but not those of its distributions.
class Draw {
 public:
  Draw(int64_t wanted, int64_t total, int64_t seed)
      : wanted_(wanted), left_(total), generator_(seed) {}

  bool takes_next() {
    if (left_ == 0) {
      return false;
    }
    const bool takes = generator_() % left_ < wanted_;
    --left_;
    wanted_ -= takes ? 1 : 0;
    return takes;
  }

 private:
  uint64_t wanted_;
  uint64_t left_;
  std::mt19937_64 generator_;
};

absl::StatusOr<int64_t> count_rows(const Rows& rows) {
  int64_t count = 0;
  RETURN_IF_ERROR(rows([&](const Record& /*record*/) {
    ++count;
    return absl::OkStatus();
  }));
  return count;
}

// Reads nothing past the last row that is wanted.
absl::Status visit_first(const Rows& rows, int64_t count, const RowVisitor& visit) {
  if (count <= 0) {
    return absl::OkStatus();
  }
  const absl::Status status = rows([&](const Record& record) {
    RETURN_IF_ERROR(visit(record));
    return --count == 0 ? absl::CancelledError() : absl::OkStatus();
  });
  return count == 0 ? absl::OkStatus() : status;
}

absl::Status visit_samples(const Rows& rows, int64_t samples, int64_t seed,
                           const RowVisitor& visit) {
  ASSIGN_OR_RETURN(const int64_t total, count_rows(rows));
  if (total == 0) {
    return absl::OkStatus();
  }
  for (int64_t round = 0; round < samples / total; ++round) {
    RETURN_IF_ERROR(rows(visit));
  }
  Draw draw(samples % total, total, ~seed);
  return rows(
      [&](const Record& record) { return draw.takes_next() ? visit(record) : absl::OkStatus(); });
}

absl::Status visit_set(std::span<const fs::path> files, const RowSet& set, const RowSource& source,
                       const RowVisitor& visit) {
  const Rows stored = [&](const RowVisitor& inner) {
    if (!set.renaming) {
      return for_each_stored_row(files, {{source.text_field, "text"}}, inner);
    }
    Renamer renamer(*set.renaming);
    RETURN_IF_ERROR(for_each_stored_row(
        files, set.renaming->kinds_of_columns(), [&](const Record& record) -> absl::Status {
          ASSIGN_OR_RETURN(const Record row, renamer.rename(record));
          return inner(row);
        }));
    return renamer.check_that_all_columns_were_met();
  };
  const Rows sampled = [&](const RowVisitor& inner) {
    return visit_samples(stored, set.samples, source.seed, inner);
  };
  return visit_first(set.samples > 0 ? sampled : stored, set.most_rows, visit);
}

absl::Status visit_sets(const RowSource& source, const RowVisitor& visit) {
  if (source.sets.empty()) {
    return visit_set(source.files, {}, source, visit);
  }
  std::span<const fs::path> files = source.files;
  for (const RowSet& set : source.sets) {
    RETURN_IF_ERROR(visit_set(files.first(set.file_count), set, source, visit));
    files = files.subspan(set.file_count);
  }
  return absl::OkStatus();
}

// Among all rows but the first.
absl::StatusOr<Draw> draw_holdout(const RowSource& source, const Rows& rows) {
  const double size = source.holdout->size;
  ASSIGN_OR_RETURN(const int64_t total, count_rows(rows));
  const double held = size < 1 ? std::ceil(size * static_cast<double>(total)) : std::floor(size);
  if (held >= static_cast<double>(total)) {
    return refusal(source.holdout->origin, " leaves nothing to train on, as ", source.name,
                   " has only ", total, total == 1 ? " row" : " rows", ".\n  Lower it.");
  }
  return Draw(static_cast<int64_t>(held), total - 1, source.seed);
}

// The rows are counted only when the second is reached, so a look at the first stays quick.
absl::Status visit_side(const RowSource& source, const Rows& rows, const RowVisitor& visit) {
  std::optional<Draw> draw;
  bool is_first = true;
  RETURN_IF_ERROR(rows([&](const Record& record) -> absl::Status {
    if (!std::exchange(is_first, false) && !draw) {
      ASSIGN_OR_RETURN(draw, draw_holdout(source, rows));
    }
    const bool is_held = draw && draw->takes_next();
    return is_held == source.holdout->gives_held_rows ? visit(record) : absl::OkStatus();
  }));
  return draw ? absl::OkStatus() : draw_holdout(source, rows).status();
}

bool is_drawn(const RowSource& source) {
  return source.holdout || std::ranges::any_of(source.sets, &RowSet::samples);
}

}  // namespace

absl::Status for_each_row(const RowSource& source, const RowVisitor& visit, int64_t most_rows) {
  std::error_code ignored;
  for (const fs::path& file : source.files) {
    if (is_drawn(source) && fs::is_other(file, ignored)) {
      return refusal(file.string(), ": is a pipe, but val_size and num_samples read the rows ",
                     "twice.\n  Save them to a file.");
    }
  }
  const Rows all = [&](const RowVisitor& inner) { return visit_sets(source, inner); };
  const Rows side = [&](const RowVisitor& inner) { return visit_side(source, all, inner); };
  return visit_first(source.holdout ? side : all, most_rows, visit);
}

Json describe_reading(const RowSource& source) {
  Json description = {{"version", kReadingVersion}, {"text_field", source.text_field}};
  for (const fs::path& file : source.files) {
    description["formats"].push_back(static_cast<int>(format_by_name(file)));
  }
  for (const RowSet& set : source.sets) {
    description["sets"].push_back({{"files", set.file_count},
                                   {"renaming", set.renaming ? set.renaming->describe() : Json()},
                                   {"samples", set.samples},
                                   {"most_rows", set.most_rows}});
  }
  if (source.holdout) {
    description["holdout"] = {source.holdout->size, source.holdout->gives_held_rows};
  }
  if (is_drawn(source)) {
    description["seed"] = source.seed;
  }
  return description;
}

}  // namespace lockstep

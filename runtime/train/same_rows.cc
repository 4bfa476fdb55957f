#include "runtime/train/same_rows.h"

#include "runtime/data/fingerprint.h"
#include "runtime/engine/batch.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

constexpr size_t kHashBytes = sizeof(uint64_t);

std::string hashes_of(const std::vector<Row>& rows) {
  std::string hashes;
  for (const Row& row : rows) {
    Fingerprint fingerprint;
    for (const PreferencePair& pair : row.pairs) {
      for (const auto* list : {&pair.prompt, &pair.chosen, &pair.rejected}) {
        fingerprint.add_list(*list);
      }
    }
    for (const Example& example : row.examples) {
      fingerprint.add_list(example.ids);
      fingerprint.add_list(example.labels);
    }
    for (const ReplyGroup& group : row.groups) {
      fingerprint.add_list(group.prompt);
    }
    const uint64_t hash = fingerprint.value();
    hashes.append(reinterpret_cast<const char*>(&hash), kHashBytes);
  }
  return hashes;
}

}  // namespace

absl::StatusOr<std::vector<Row>> read_same_rows(const Dataset& dataset,
                                                const std::vector<int64_t>& indices) {
  Processes& processes = Processes::current();
  absl::StatusOr<std::vector<Row>> rows = read_rows(dataset, indices);
  if (processes.count() == 1) {
    return rows;
  }
  ASSIGN_OR_RETURN(
      const std::vector<std::string> all,
      rows.ok() ? processes.share(hashes_of(*rows)) : processes.share_patiently(rows.status()));
  for (size_t process = 1; process < all.size(); ++process) {
    if (all[process] != all.front()) {
      const auto byte = std::ranges::mismatch(all.front(), all[process]).in1 - all.front().begin();
      return refusal("process ", process, " differs from process 0 in its data, at ",
                     dataset.place(indices.at(byte / kHashBytes)).value_or("a row of this step"),
                     ".\n  Give every host the same files.");
    }
  }
  return rows;
}

}  // namespace lockstep

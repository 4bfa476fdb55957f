// Which tensor degrees fit a model, and into how many grains its sums are cut.
#pragma once

#include "runtime/job/job.h"

namespace lockstep {

struct HeadCounts {
  int64_t query = 1;
  int64_t key_value = 1;
};

// Refuses a tensor degree that does not fit, and lists those that do.
absl::StatusOr<int64_t> resolve_grains(const KeyGroups<LayoutKeys, NumericsKeys>& job,
                                       HeadCounts heads);

// The released form, which a braced job or a function pointer needs.
inline absl::StatusOr<int64_t> resolve_grains(const Job& job, HeadCounts heads) {
  return resolve_grains(job.group<KeyGroups<LayoutKeys, NumericsKeys>>(), heads);
}

}  // namespace lockstep

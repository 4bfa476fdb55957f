#include "runtime/train/reference_cache.h"

#include "common/step_names.h"

namespace lockstep {

std::vector<RowReference> ReferenceCache::look_up(std::span<const int64_t> indices, RowList rows,
                                                  bool come_again) const {
  std::vector<RowReference> references(rows.size());
  int32_t next_place = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    const auto pairs = static_cast<int32_t>(rows[row].pairs.size());
    if (const auto found = by_row_.find(indices[row]); found != by_row_.end()) {
      references[row].known = found->second;
    } else if (come_again && pairs > 0 && next_place + pairs <= step_names::kRecordedWords) {
      references[row].first_place = std::exchange(next_place, next_place + pairs);
    }
  }
  return references;
}

void ReferenceCache::keep(std::span<const int64_t> indices, RowList rows,
                          std::span<const RowReference> asked,
                          std::span<const PairOfFloats> recorded) {
  for (size_t row = 0; row < rows.size(); ++row) {
    if (asked[row].first_place >= 0 &&
        asked[row].first_place + rows[row].pairs.size() <= recorded.size()) {
      const std::span own = recorded.subspan(asked[row].first_place, rows[row].pairs.size());
      by_row_[indices[row]].assign(own.begin(), own.end());
    }
  }
}

}  // namespace lockstep

// DPO's reference model never changes, so a row needs it only once, however many epochs there are.
//
// A step hands back the reference's log-probabilities of the rows that it is asked to. When such a
// row comes again, the reference's pass gets no live tokens for it, and the values come as inputs.
// They have the bits that the pass would give. Every process keeps the same cache.
#pragma once

#include <unordered_map>

#include "runtime/engine/batch.h"

namespace lockstep {

class ReferenceCache {
 public:
  // For each of a step's rows, which have these `indices` in the data set. Valid until keep().
  std::vector<RowReference> look_up(std::span<const int64_t> indices, RowList rows,
                                    bool come_again) const;

  // `recorded` is the step's output. An engine without one leaves it empty.
  void keep(std::span<const int64_t> indices, RowList rows, std::span<const RowReference> asked,
            std::span<const PairOfFloats> recorded);

 private:
  std::unordered_map<int64_t, std::vector<PairOfFloats>> by_row_;
};

}  // namespace lockstep

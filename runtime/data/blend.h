// Interleaves data sets by weight.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/data/dataset.h"

namespace lockstep {

struct BlendPart {
  std::unique_ptr<Dataset> rows;
  double weight = 0;
};

// The blend has as many rows as its parts together. Each part gives its rows in order, and starts
// again when it runs out. In any prefix, a part's count is off its share by at most about
// 1 + log2(parts) / 2 rows. A part with no rows or no weight is left out.
std::unique_ptr<Dataset> blend(std::vector<BlendPart> parts);

}  // namespace lockstep

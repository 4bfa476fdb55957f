// The power of two by which each weight's gradient becomes an integer.
//
// A step starts with the scales that the last one ended with. If a contribution is out of range,
// its tensor's scale is lowered and the step is taken again. Lowered scales suit the gradient that
// called for them, and would round a much smaller one to nothing. So a step whose gradient norm
// falls below `least_norm` is taken again too, from the finest scales. The faults and the norm do
// not depend on the layout, and so neither do the scales.
#pragma once

#include "runtime/engine/engine.h"

namespace lockstep {

struct GradientScales {
  // By weight, where the bits after the point are fewer than kFixedPointBits.
  std::map<std::string, int32_t> fraction_bits;
  float least_norm = 0;

  bool is_valid() const;
};

// Finds the scales for one step, over as many attempts as that takes.
class ScaleSearch {
 public:
  ScaleSearch(const Program& program, GradientScales& scales)
      : program_(program), scales_(scales) {}

  // The next attempt's inputs of these names. See common/step_names.h.
  std::vector<int32_t> fraction_bits() const;
  float least_norm() const { return lowerings_ > 0 ? 0 : scales_.least_norm; }

  // True if the attempt changed no weight, and the next has other scales.
  bool must_repeat(const UpdateResult& result);

  // For the log, as a clause. Empty if the first attempt stood.
  std::string describe() const;

 private:
  bool lower(const UpdateResult& result);

  const Program& program_;
  GradientScales& scales_;
  int lowerings_ = 0;
  bool has_raised_ = false;
};

}  // namespace lockstep

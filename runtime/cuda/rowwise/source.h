// The CUDA source of a rowwise call.
//
// `run_groups` gives each group to a team of threads. The team makes one pass for each level of
// reductions and one for the results, and each pass computes what it needs anew from the inputs. So
// a group of any width needs only a few registers.
//
// For a weight's gradient, `run_groups` only keeps the reductions in memory. In `run_slabs` a
// thread then stays on one pack of the result, and adds up a slab of tokens.
#pragma once

#include <string>
#include <string_view>

#include "runtime/cuda/rowwise/form.h"

namespace lockstep::cuda {

inline constexpr char kGroupsKernel[] = "run_groups";
inline constexpr char kSlabsKernel[] = "run_slabs";

struct RowwiseSource {
  std::string text;  // It follows rowwise_prelude().
  // The threads for each group of the merged expression, or 0 if that kernel is not there.
  int64_t group_threads = 0;
  int64_t slab_threads = 0;
  int64_t kept_floats = 0;  // For each group.
  int64_t site = 0;         // Arguments::site.
};

RowwiseSource write_source(const CallForm& form);

// The text of scalar_functions.h, arguments.h and prelude.cuh.
std::string_view rowwise_prelude();

}  // namespace lockstep::cuda

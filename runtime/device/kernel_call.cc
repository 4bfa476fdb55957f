#include "runtime/device/kernel_call.h"

#include <algorithm>

#include "common/check.h"

namespace lockstep {

const std::vector<double>& KernelCall::numbers(const char* name) const {
  const auto found = std::ranges::find(attributes, name, &KernelAttribute::name);
  LOCKSTEP_CHECK(found != attributes.end());
  return found->values;
}

bool KernelCall::has(const char* name) const {
  return std::ranges::find(attributes, name, &KernelAttribute::name) != attributes.end();
}

}  // namespace lockstep

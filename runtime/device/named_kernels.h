// Kernels such as `rms_norm` and `add`, which are names for rowwise expressions. Plans of format
// version 1 and the manual trainer use them. runtime/abi has their signatures.
#pragma once

#include <map>

#include "runtime/device/kernel_call.h"

namespace lockstep {

class NamedKernels {
 public:
  static bool has(const std::string& kernel);

  // Turns a call of one into the rowwise call that it stands for. Any other call stays as it is.
  void spell_out(KernelCall& call);

 private:
  std::map<std::string, std::shared_ptr<const rowwise::Expression>> known_;
};

}  // namespace lockstep

// Compiles CUDA source with NVRTC, which needs no GPU.
#pragma once

#include <string>

#include "common/status.h"

namespace lockstep::cuda {

struct CompileTarget {
  int capability = 0;      // Such as 90 for an H100.
  bool wants_ptx = false;  // Rather than machine code.
};

// Machine code for that GPU or, if it is newer than NVRTC, PTX for its driver to compile.
CompileTarget target_for(int capability);

struct Compiled {
  std::string image;
  std::string log;  // For machine code, it has the assembler's report on registers.
};

// No product and sum are fused, and division, square roots and subnormals follow IEEE 754.
absl::StatusOr<Compiled> compile(const std::string& source, CompileTarget target);

}  // namespace lockstep::cuda

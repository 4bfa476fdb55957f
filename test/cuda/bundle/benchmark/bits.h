// What the tensor cores compute, to the bit, through mma.sync, wgmma and cuBLASLt.
#pragma once

#include "test/cuda/bundle/benchmark/cases.h"

namespace lockstep::benchmark {

// Prints how many float32 results of a model's products differ from those of mma.sync.
void compare_products(Gpu& gpu, const Model& model);

// The same for short products on awkward values, of up to `most_depth` terms. It keeps their
// operands and results in a safetensors file.
void record_vectors(Gpu& gpu, int64_t most_depth, const std::string& file);

}  // namespace lockstep::benchmark

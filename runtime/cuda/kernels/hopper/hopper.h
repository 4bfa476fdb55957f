// The kernels for compute capability 9.0, on `wgmma` and the copy engine (TMA). They take 16-bit
// operands that are aligned, and give the bits of the reference kernels, which take the rest.
#pragma once

#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/product.h"

namespace lockstep::cuda::hopper {

// False in a build without CUTLASS.
bool is_built();

bool takes(const Product& product);
void multiply(Queue& queue, std::span<const Product> products);

bool takes(const AttentionRule& rule, std::span<const AttentionRow> rows);
void attend(Queue& queue, AttentionPass pass, const AttentionRule& rule,
            std::span<const AttentionRow> rows);

}  // namespace lockstep::cuda::hopper

// `ldmatrix` and `mma.m16n8k16`, with the fragment layouts of the PTX manual.
#pragma once

#include <bit>

#include "common/element_type.h"

namespace lockstep::emulator {

// A tensor core adds 16 products and the sum so far at once, and truncates. The manual leaves the
// details open. This model only has to differ from a chain of FMAs, as the hardware does.
inline float truncated(double sum) {
  constexpr uint64_t kDroppedBits = (uint64_t{1} << 29) - 1;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & ~kDroppedBits));
}

// These two serve `wgmma` too. `right` and `products` are row-major, of 16 × `columns`.
void multiply_block(const float (&left)[16][16], const float* right, int columns, double* products);
void read_left_fragment(ElementType type, const uint32_t* pairs, int lane, float (&left)[16][16]);

void load_matrices(bool transposes, uint32_t* pairs, const void* row);
void multiply_fragments(ElementType type, float* sums, const uint32_t* left, uint32_t right_low,
                        uint32_t right_high);

}  // namespace lockstep::emulator

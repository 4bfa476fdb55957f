// `wgmma`. A product runs only when its warp waits for it, so it reads its operands as late as the
// hardware might, and until then its sums hold NaNs. It adds as `mma.sync` does here.
#pragma once

#include "common/element_type.h"
#include "test/cuda/emulator/tensor_maps.h"

namespace lockstep::emulator {

// An operand of 16-bit elements in shared memory.
struct SharedOperand {
  uint64_t descriptor = 0;
  bool is_depth_major = false;

  // The address of an element, by the manual's canonical layouts for the 128-byte swizzle.
  constexpr uint32_t address_of(int outer, int depth) const {
    const auto field = [&](int bit) {
      return static_cast<uint32_t>(descriptor >> bit & 0x3fff) * 16;
    };
    const uint32_t leading = field(16);
    const uint32_t stride = field(32);
    const uint32_t offset = is_depth_major ? outer / 64 * leading + outer % 64 * 2 +
                                                 depth / 8 * stride + depth % 8 * 128
                                           : outer / 8 * stride + outer % 8 * 128 + depth * 2;
    return swizzle(field(0) + offset);
  }

  bool operator==(const SharedOperand&) const = default;
};

// One thread's view of sums[64 × columns] += left[64 × 16] × right[16 × columns].
struct WarpgroupProduct {
  ElementType type;
  int columns;
  float* sums;
  const uint32_t* left_pairs;  // If it is null, `left` says where the operand is.
  SharedOperand left;
  SharedOperand right;
  bool adds;
};

void begin_products();
void start_product(const WarpgroupProduct& product);
void commit_products();
void wait_for_products(int pending);

// For the scheduler.
void start_products_of_block(unsigned count);
void require_products_done();

}  // namespace lockstep::emulator

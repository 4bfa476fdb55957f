// The Hopper kernels and the emulator could be wrong in the same way. This holds both against the
// layouts and descriptors of CuTe, which NVIDIA tests on the hardware.
#include <cute/tensor.hpp>
#include <gtest/gtest.h>

#include "runtime/cuda/kernels/hopper/descriptors.h"
#include "test/cuda/emulator/warpgroup_products.h"

namespace lockstep::testing {
namespace {

namespace gmma = cute::SM90::GMMA;
using cute::Int;
using Element = cute::bfloat16_t;

// A tile of 128 × 128 as (outer, depth), in panels of 64 columns.
template <bool kDepthMajor>
auto layout_of_tile() {
  constexpr auto kShape = cute::make_shape(Int<128>(), Int<128>());
  if constexpr (kDepthMajor) {
    return cute::tile_to_shape(gmma::Layout_MN_SW128_Atom<Element>(), kShape, cute::LayoutRight());
  } else {
    return cute::tile_to_shape(gmma::Layout_K_SW128_Atom<Element>(), kShape);
  }
}

template <bool kDepthMajor>
void check_tile() {
  using Descriptor = cuda::hopper::Descriptor<128, kDepthMajor>;
  alignas(1024) static Element memory[128 * 128];
  const auto tile =
      cute::make_tensor(cute::make_smem_ptr(&memory[0]), layout_of_tile<kDepthMajor>());
  for (int outer = 0; outer < 128; ++outer) {
    for (int depth = 0; depth < 128; ++depth) {
      const int64_t expected = (&tile(outer, depth) - memory) * 2;
      const int row = kDepthMajor ? depth : outer;
      const int column = kDepthMajor ? outer : depth;
      ASSERT_EQ(
          column / 64 * Descriptor::kPanelBytes + cuda::hopper::swizzled(row, column % 64 * 2),
          expected);
      for (const int first : {0, outer / 64 * 64}) {
        const emulator::SharedOperand operand = {Descriptor::at(2048, first, depth / 16 * 16),
                                                 kDepthMajor};
        ASSERT_EQ(operand.address_of(outer - first, depth % 16), 2048 + expected);
      }
    }
  }
  // On a processor, CuTe prints that it finds no address in shared memory, and takes zero.
  const auto part =
      cute::local_tile(tile, cute::make_shape(Int<128>(), Int<16>()), cute::make_coord(0, 0));
  EXPECT_EQ(gmma::make_gmma_desc<kDepthMajor ? gmma::Major::MN : gmma::Major::K>(part).desc_,
            Descriptor::at(0, 0, 0));
}

TEST(CuteLayoutsTest, TilesWhoseRowsRunAlongTheDepth) { check_tile<false>(); }
TEST(CuteLayoutsTest, DepthMajorTiles) { check_tile<true>(); }

// Both take a warp to have the layouts of `mma.sync`, for its sums and for a left operand.
TEST(CuteLayoutsTest, EachWarpHasSixteenRowsOfTheRegisters) {
  for (int thread = 0; thread < 128; ++thread) {
    for (int index = 0; index < 128; ++index) {
      const int row = thread % 32 / 4 + index % 4 / 2 * 8 + thread / 32 * 16;
      const int column = thread % 4 * 2 + index % 2 + index / 4 * 8;
      ASSERT_EQ(gmma::CLayout_64x256()(thread, index), row + 64 * column);
      ASSERT_TRUE(index >= 8 || gmma::ALayout_64x16()(thread, index) == row + 64 * column);
    }
  }
}

}  // namespace
}  // namespace lockstep::testing

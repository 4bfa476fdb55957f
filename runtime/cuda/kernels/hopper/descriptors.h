// How a tile of 16-bit elements lies in shared memory, and how `wgmma` is told of it.
//
// A tile is cut into panels of 64 columns, so a panel's row is 128 bytes. In row r, the 16 bytes at
// place p are moved to place p xor (r mod 8). That is CuTe's Layout_SW128_Atom, and what the copy
// engine writes.
#pragma once

#include <cstdint>

#include "runtime/device/everywhere.h"

namespace lockstep::cuda::hopper {

inline constexpr int kPanelColumns = 64;

// Where byte `byte` of row `row` lies in a panel.
LOCKSTEP_EVERYWHERE constexpr int swizzled(int row, int byte) {
  return row * 128 + (byte ^ (row % 8 * 16));
}

template <int kRows, bool kDepthMajor>
struct Descriptor {
  static constexpr int kPanelBytes = kRows * 128;

  // Of the part that starts at (outer, depth) in the tile at `address`. A depth-major tile's rows
  // are its depth, and its `outer` must start a panel.
  LOCKSTEP_EVERYWHERE static constexpr uint64_t at(uint32_t address, int outer, int depth) {
    constexpr uint64_t kSwizzleOf128Bytes = uint64_t{1} << 62;
    constexpr uint64_t kToNextEightRows = uint64_t{8 * 128 / 16} << 32;
    constexpr uint32_t kToNextPanel = (kDepthMajor ? kPanelBytes / 16 : 1) << 16;
    const int row = kDepthMajor ? depth : outer;
    const int column = kDepthMajor ? outer : depth;
    const uint32_t offset =
        column / kPanelColumns * kPanelBytes + row * 128 + column % kPanelColumns * 2;
    return kSwizzleOf128Bytes | kToNextEightRows | (address / 16 + (kToNextPanel + offset / 16));
  }
};

}  // namespace lockstep::cuda::hopper

// Tensor maps of three dimensions with the 128-byte swizzle, by the rules that cuda.h states.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <cuda.h>

namespace lockstep::emulator {

// Bits 4 to 6 of an address in shared memory change by bits 7 to 9. CuTe calls it Swizzle<3, 4, 3>.
constexpr uint32_t swizzle(uint32_t address) { return address ^ (address >> 7 & 7) << 4; }

using Coordinates = std::array<int, 3>;

// What a CUtensorMap holds here.
struct TensorMap {
  std::byte* data;
  CUtensorMapDataType type;
  int element_bytes;
  std::array<int64_t, 3> sizes;
  std::array<int64_t, 2> strides;  // In bytes.
  std::array<int, 3> box;

  static TensorMap of(const CUtensorMap& opaque);

  int box_bytes() const { return box[0] * box[1] * box[2] * element_bytes; }

  // Between the box at `first` and shared memory.
  void read(Coordinates first, std::byte* destination) const;
  void write(Coordinates first, const std::byte* source, bool adds) const;
};

CUresult encode_tensor_map(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                           const cuuint64_t* sizes, const cuuint64_t* strides,
                           const cuuint32_t* box, const cuuint32_t* steps,
                           CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle_mode,
                           CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill);

}  // namespace lockstep::emulator

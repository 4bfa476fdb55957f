// Comes before the source that NVRTC would get, so that the host's compiler takes it. It includes
// nothing, as it is compiled once for each generated kernel.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct uint3 {
  unsigned x, y, z;
};

struct uint4 {
  unsigned x, y, z, w;
};

// emulator/libraries.cc sets these by name, when it loads the library.
extern "C" {
const uint3* emulated_thread;
const uint3* emulated_block;
float (*emulated_shuffle_xor)(unsigned mask, float value, int distance);
void (*emulated_sync_warp)();
void (*emulated_require)(bool holds, const char* rule);
}

#define threadIdx (*emulated_thread)
#define blockIdx (*emulated_block)
#define __shfl_xor_sync emulated_shuffle_xor
#define __syncwarp emulated_sync_warp
#define __double2ll_rn __builtin_llrint

static inline void require_aligned(const void* address) {
  emulated_require(reinterpret_cast<unsigned long>(address) % sizeof(uint4) == 0,
                   "an access of 16 bytes is aligned");
}

static inline uint4 load_vector(const void* source) {
  require_aligned(source);
  return *static_cast<const uint4*>(source);
}

static inline void store_vector(uint4 vector, void* destination) {
  require_aligned(destination);
  *static_cast<uint4*>(destination) = vector;
}

static inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

// As in cuda_fp16.h and cuda_bf16.h, both conversions turn every NaN into this one.
constexpr unsigned kCanonicalNan = 0x7fff;

static inline unsigned float16_bits(float value) {
  return value != value ? kCanonicalNan
                        : __builtin_bit_cast(unsigned short, static_cast<_Float16>(value));
}

static inline unsigned bfloat16_bits(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? kCanonicalNan : (bits + 0x7fff + (bits >> 16) % 2) >> 16;
}

static inline unsigned float16_pair(float low, float high) {
  return float16_bits(low) | float16_bits(high) << 16;
}

static inline unsigned bfloat16_pair(float low, float high) {
  return bfloat16_bits(low) | bfloat16_bits(high) << 16;
}

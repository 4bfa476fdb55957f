// All that the kernels need beyond C++ and CUDA's intrinsics. The tests replace this one file, and
// run the rest on a processor. Fragment layouts are those of the PTX manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace lockstep::cuda {

template <typename Body>
const void* address_of(void (*kernel)(Body)) {
  return reinterpret_cast<const void*>(kernel);
}

// The compiler cannot move this out of a loop, and so keeps nothing that follows from it in
// registers. It is for rare paths beside loops that need them all.
template <typename Word>
__device__ __forceinline__ Word anew(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

// To about two units in the last place. Results that would be subnormal are zero.
__device__ __forceinline__ float power_of_two(float exponent) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// To one unit in the last place.
__device__ __forceinline__ float reciprocal(float value) {
  float result = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// What the launch asked for, aligned as Hopper's swizzled tiles need it.
__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(1024) uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to fill kBytes of shared memory with `bytes` from `source`, and zeros after them. Both
// addresses are multiples of kBytes, which is 4 or 16.
template <int kBytes>
__device__ __forceinline__ void start_copy(void* destination, const void* source, int bytes) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(destination)), "l"(__cvta_generic_to_global(source)),
                   "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                 :
                 : "r"(shared_address(destination)), "l"(__cvta_generic_to_global(source)),
                   "r"(bytes)
                 : "memory");
  }
}

// The same for 16 bytes that are all there.
__device__ __forceinline__ void start_whole_copy(void* destination, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(shared_address(destination)), "l"(__cvta_generic_to_global(source))
               : "memory");
}

// Makes a group of this thread's copies since the last one.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's groups but the newest kPending.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

// Lanes 8i to 8i + 7 name the rows of matrix i, which has 8 × 8 elements of 16 bits. Of each
// matrix, or of its transpose, lane 4r + p gets pair p of row r.
template <bool kTransposes>
__device__ __forceinline__ void load_matrices(uint32_t (&pairs)[4], const void* row) {
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// sums[16 × 8] += left[16 × 16] × right[16 × 8], on the tensor cores.
template <typename Element>
__device__ __forceinline__ void multiply_fragments(float (&sums)[4], const uint32_t (&left)[4],
                                                   uint32_t right_low, uint32_t right_high) {
  if constexpr (std::is_same_v<Element, __nv_bfloat16>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
  }
}

}  // namespace lockstep::cuda

// Hopper's own instructions, through the atoms and barriers of CuTe and CUTLASS. The tests replace
// this file too, as they do the one in the folder above.
#pragma once

#include <utility>

#include <cuda.h>

// These do not include all that they need, so their order matters.
// clang-format off
#include <cutlass/cutlass.h>
#include <cute/util/type_traits.hpp>
#include <cute/arch/util.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>
// clang-format on

#include "runtime/cuda/kernels/platform.cuh"

namespace lockstep::cuda::hopper {

// A barrier in shared memory ends a phase when `arrivals` have come and so have the bytes that were
// announced. Phases alternate in parity, from 0, and a new barrier counts as having ended one of 1.
using Barrier = uint64_t;
using BarrierInstructions = cutlass::arch::ClusterTransactionBarrier;

__device__ __forceinline__ void start_barrier(Barrier* barrier, int arrivals) {
  BarrierInstructions::init(barrier, arrivals);
}
__device__ __forceinline__ void arrive(Barrier* barrier) { BarrierInstructions::arrive(barrier); }
__device__ __forceinline__ void arrive_announcing(Barrier* barrier, int bytes) {
  BarrierInstructions::arrive_and_expect_tx(barrier, bytes);
}
// Arrives once this thread's start_copy() calls so far are done.
__device__ __forceinline__ void arrive_after_copies(Barrier* barrier) {
  cutlass::arch::cpasync_barrier_arrive_noinc(barrier);
}
__device__ __forceinline__ void wait_for_phase(Barrier* barrier, int parity) {
  BarrierInstructions::wait(barrier, parity);
}

// The copy engine and the tensor cores see what this thread wrote to shared memory only after this.
__device__ __forceinline__ void publish_to_engines() { cutlass::arch::fence_view_async_shared(); }

template <typename Value>
__device__ __forceinline__ void store_shared(std::byte* place, Value value) {
  *reinterpret_cast<Value*>(place) = value;
}

// The place of a box in its tensor, the contiguous dimension first.
struct Box {
  int x;
  int y;
  int z;
};

__device__ __forceinline__ void load_box(const CUtensorMap& map, Box box, std::byte* destination,
                                         Barrier* barrier) {
  cute::SM90_TMA_LOAD_3D::copy(&map, barrier,
                               static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                               destination, box.x, box.y, box.z);
}

// Each of these two is a group of its own. The addition is atomic for each element.
__device__ __forceinline__ void store_box(const CUtensorMap& map, Box box,
                                          const std::byte* source) {
  cute::SM90_TMA_STORE_3D::copy(&map, source, box.x, box.y, box.z);
  cute::tma_store_arrive();
}
__device__ __forceinline__ void add_box(const CUtensorMap& map, Box box, const std::byte* source) {
  cute::SM90_TMA_REDUCE_ADD_3D::copy(&map, source, box.x, box.y, box.z);
  cute::tma_store_arrive();
}

// Waits until all of this thread's groups but the newest kPending have read their sources.
template <int kPending>
__device__ __forceinline__ void wait_for_box_reads() {
  cute::tma_store_wait<kPending>();
}

// A whole warpgroup calls each of the rest.
template <int kCount>
__device__ __forceinline__ void give_registers_down_to() {
  cutlass::arch::warpgroup_reg_dealloc<kCount>();
}
template <int kCount>
__device__ __forceinline__ void take_registers_up_to() {
  cutlass::arch::warpgroup_reg_alloc<kCount>();
}

// Comes between any other use of the registers of a product and its start.
__device__ __forceinline__ void begin_products() { cute::warpgroup_arrive(); }
__device__ __forceinline__ void commit_products() { cute::warpgroup_commit_batch(); }
template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  cute::warpgroup_wait<kPending>();
}

// Keeps the compiler from moving a use of the register across this point.
template <typename Value>
__device__ __forceinline__ void pin(Value& value) {
  cute::warpgroup_fence_operand(value);
}

namespace atoms {

using cute::SM90::GMMA::Major;
using cute::SM90::GMMA::ScaleOut;

constexpr Major major_of(bool is_depth_major) { return is_depth_major ? Major::MN : Major::K; }

template <typename Element, int kColumns, Major kLeft, Major kRight>
struct Of;

#define LOCKSTEP_ATOMS(Element, columns, name)                      \
  template <Major kLeft, Major kRight>                              \
  struct Of<Element, columns, kLeft, kRight> {                      \
    using OnShared = cute::SM90::GMMA::name##_SS<kLeft, kRight>;    \
    using OnRegisters = cute::SM90::GMMA::name##_RS<kLeft, kRight>; \
  }
LOCKSTEP_ATOMS(__nv_bfloat16, 32, MMA_64x32x16_F32BF16BF16);
LOCKSTEP_ATOMS(__nv_bfloat16, 64, MMA_64x64x16_F32BF16BF16);
LOCKSTEP_ATOMS(__nv_bfloat16, 128, MMA_64x128x16_F32BF16BF16);
LOCKSTEP_ATOMS(__nv_bfloat16, 256, MMA_64x256x16_F32BF16BF16);
LOCKSTEP_ATOMS(__half, 32, MMA_64x32x16_F32F16F16);
LOCKSTEP_ATOMS(__half, 64, MMA_64x64x16_F32F16F16);
LOCKSTEP_ATOMS(__half, 128, MMA_64x128x16_F32F16F16);
LOCKSTEP_ATOMS(__half, 256, MMA_64x256x16_F32F16F16);
#undef LOCKSTEP_ATOMS

template <typename Atom, int kAcross, int... kIndex, typename... Operands>
__device__ __forceinline__ void start(float (&sums)[kAcross][4], bool adds,
                                      std::integer_sequence<int, kIndex...> /*indices*/,
                                      const Operands&... operands) {
  Atom::fma(operands..., sums[kIndex / 4][kIndex % 4]..., adds ? ScaleOut::One : ScaleOut::Zero);
}

}  // namespace atoms

// Starts sums[64 × 8 kAcross] = left[64 × 16] × right[16 × 8 kAcross], plus the sums if it `adds`.
// Each warp has 16 rows. Operands in shared memory are given by their descriptors.
template <typename Element, bool kLeftMajor, bool kRightMajor, int kAcross>
__device__ __forceinline__ void start_product(float (&sums)[kAcross][4], uint64_t left,
                                              uint64_t right, bool adds) {
  using Atoms =
      atoms::Of<Element, 8 * kAcross, atoms::major_of(kLeftMajor), atoms::major_of(kRightMajor)>;
  atoms::start<typename Atoms::OnShared>(sums, adds, std::make_integer_sequence<int, 4 * kAcross>(),
                                         left, right);
}

// The same with a left operand in registers and a depth-major right one. It always adds.
template <typename Element, int kAcross>
__device__ __forceinline__ void start_product(float (&sums)[kAcross][4], const uint32_t (&left)[4],
                                              uint64_t right) {
  using Atoms = atoms::Of<Element, 8 * kAcross, atoms::Major::K, atoms::Major::MN>;
  atoms::start<typename Atoms::OnRegisters>(sums, true,
                                            std::make_integer_sequence<int, 4 * kAcross>(), left[0],
                                            left[1], left[2], left[3], right);
}

}  // namespace lockstep::cuda::hopper

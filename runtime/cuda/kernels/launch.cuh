// Three shapes of launch: by block, by warp and by thread.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/platform.cuh"

namespace lockstep::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr float kLog2E = 1.44269504F;
inline constexpr float kLn2 = 0.693147181F;

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / kWarpSize; }

// std::min takes references, which device code cannot make to the host's constants.
template <typename Number>
__host__ __device__ constexpr Number smaller(Number first, std::type_identity_t<Number> second) {
  return second < first ? second : first;
}

template <typename Number>
__host__ __device__ constexpr Number larger(Number first, std::type_identity_t<Number> second) {
  return second > first ? second : first;
}

// Within 2e-7. The library's has a branch for each element.
__device__ __forceinline__ float rough_hyperbolic_tangent(float value) {
  return fmaf(-2, reciprocal(1 + power_of_two(2 * kLog2E * value)), 1);
}

// Near zero, also within 1e-6 of itself.
__device__ __forceinline__ float hyperbolic_tangent(float value) {
  const float square = value * value;
  const float series =
      fmaf(value * square, fmaf(square, fmaf(square, -17.0F / 315, 2.0F / 15), -1.0F / 3), value);
  return square < 0.0625F ? series : rough_hyperbolic_tangent(value);
}

// Over each kLanes neighbours. All of them get the same bits.
template <int kLanes = kWarpSize, typename Number>
__device__ __forceinline__ Number sum_over_lanes(Number value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

template <int kLanes = kWarpSize>
__device__ __forceinline__ float maximum_over_lanes(float value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// For a value that all lanes have. Once the compiler knows that, it keeps one copy for the warp.
__device__ __forceinline__ int same_in_warp(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ __forceinline__ int largest_in_warp(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value = larger(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

__device__ __forceinline__ void add_atomically(int64_t* sum, int64_t amount) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(amount));
}

// A body may ask for so few registers that several of its blocks fit a multiprocessor.
template <typename Body>
inline constexpr int kBlocksAtOnce = 1;

template <typename Body>
__global__ void __launch_bounds__(Body::kThreads, kBlocksAtOnce<Body>)
    run_block(const __grid_constant__ Body body) {
  body();
}

// Body has kThreads and kSharedBytes, and is called by every thread.
template <typename Body>
void launch_blocks(Queue& queue, int64_t blocks, Body body) {
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (blocks > INT32_MAX) {
    queue.fail("a tensor is too large for one launch");
  }
  if (blocks == 0 || !queue.error.empty()) {
    return;
  }
  const void* kernel = address_of(&run_block<Body>);
  if (Body::kSharedBytes > kSharedBytesWithoutAsking) {
    queue.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     Body::kSharedBytes));
  }
  void* arguments[] = {&body};
  queue.check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(Body::kThreads),
                               arguments, Body::kSharedBytes, queue.stream));
}

template <typename Work, int kThreadsPerItem>
struct EachItem {
  static constexpr int kThreads = 128;
  static constexpr int kSharedBytes = 0;
  static constexpr int kItems = kThreads / kThreadsPerItem;

  __device__ __forceinline__ void operator()() const {
    const int64_t index = int64_t{blockIdx.x} * kItems + thread_index() / kThreadsPerItem;
    if (index < count) {
      work(index);
    }
  }

  int64_t count;
  Work work;
};

// Calls work(index) for each index below `count`, on one thread.
template <typename Work>
void launch_threads(Queue& queue, int64_t count, Work work) {
  using Body = EachItem<Work, 1>;
  launch_blocks(queue, divide_up(count, Body::kItems), Body{count, work});
}

// The same on all lanes of one warp.
template <typename Work>
void launch_warps(Queue& queue, int64_t count, Work work) {
  using Body = EachItem<Work, kWarpSize>;
  launch_blocks(queue, divide_up(count, Body::kItems), Body{count, work});
}

// Calls visit(a value of the C++ type).
template <typename Visit>
void with_float_type(ElementType type, Visit visit) {
  if (type == ElementType::kBfloat16) {
    visit(__nv_bfloat16());
  } else if (type == ElementType::kFloat16) {
    visit(__half());
  } else {
    visit(float{});
  }
}

}  // namespace lockstep::cuda

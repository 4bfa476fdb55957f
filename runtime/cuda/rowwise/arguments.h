// What the host and the generated kernels agree on. NVRTC compiles this text too, which is why it
// includes nothing.
#ifndef LOCKSTEP_CUDA_ROWWISE_ARGUMENTS_H
#define LOCKSTEP_CUDA_ROWWISE_ARGUMENTS_H

namespace lockstep::cuda::generated {

inline constexpr int kThreads = 128;
// A thread takes this many consecutive elements at a time.
inline constexpr int kPackSize = 8;
// For a weight's gradient, a thread adds up this many tokens.
inline constexpr int kSlabTokens = 16;
inline constexpr int kMostTensors = 16;

// Of a GradientRule, whose figures only the GPU has.
struct Limits {
  double scale;
  float limit;
};

// A launch takes consecutive tokens, and counts from the first of them.
struct Arguments {
  void* tensors[kMostTensors];  // The inputs, and then the results.
  unsigned tokens;
  unsigned groups;       // Of each token.
  unsigned first_group;  // Of this shard, for dropout.
  unsigned site;         // Of the first dropout, so that all layers can share one kernel.
  float* kept;           // The values that each group keeps in memory.

  // Of a weight's gradient.
  const Limits* limits;
  int* fault;
  void* slabs;
};

}  // namespace lockstep::cuda::generated

#endif

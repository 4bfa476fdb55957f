// One launch of an attention kernel, as the reference kernels and Hopper's both take it.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/device/attention_operands.h"
#include "runtime/device/dropout.h"

namespace lockstep::cuda {

enum class AttentionPass { kForward, kQueryGradient, kKeyGradient };

// What all rows of a call share.
struct AttentionRule {
  explicit AttentionRule(const KernelCall& call);

  ScoreRule scores;
  float exponent_scale;  // Takes a product, or with a cap its tanh, to the exponent of two.
  DropoutRule dropout;
  ElementType type;
  ElementType result_type;
  int head_size;
  int heads;
  int key_heads;
  int first_head;  // This shard's, among those of one device.
  int grains = 1;  // Of a group's query heads, in the gradients of keys and values.
};

// One row of a call, or for the gradients of keys and values a part of one. A pass leaves null
// what it does not use.
struct AttentionRow {
  const std::byte* query;
  const std::byte* key;
  const std::byte* value;
  const std::byte* output;
  const std::byte* gradient;  // Of the output.
  const int32_t* limits;
  const Segment* segments;  // Of each token.
  float* normalizers;
  float* deltas;
  std::byte* results[2];  // From the first owned token on, but for the gradient of the queries.
  int tokens;
  // The tokens that get results. In the forward pass, no others have a query. In the backward pass,
  // the tensors of the owned side may hold no others, although they are indexed by the row.
  int first_owned;
  int owned;
  // With several grains, each has results of its own, which lie this many tokens apart.
  int grain_stride;
  int first_noise;  // The word of the row's first token.
};

inline constexpr size_t kMostAttentionRows = 4;
// Of every kernel's tile of owned keys.
inline constexpr int kOwnedKeysMultiple = 128;

// The positions in one step of the running softmax. It is part of the order of sums.
constexpr int forward_keys(int element_bytes, int padded_head) {
  return (element_bytes == 2 ? 128 : 32) / (padded_head > 128 ? 2 : 1);
}

// The reference kernels.
void attend_with_reference(Queue& queue, const AttentionRule& rule, const AttentionRow& row);
void find_query_gradients_with_reference(Queue& queue, const AttentionRule& rule,
                                         const AttentionRow& row);
void find_key_gradients_with_reference(Queue& queue, const AttentionRule& rule,
                                       const AttentionRow& row);

}  // namespace lockstep::cuda

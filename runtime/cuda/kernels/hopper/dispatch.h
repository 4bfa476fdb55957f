// The host's side of the Hopper kernels: their tiles, their tensor maps and their launchers.
#pragma once

#include <array>

#include <cuda.h>

#include "runtime/cuda/kernels/hopper/hopper.h"

namespace lockstep::cuda::hopper {

// How a product's two warpgroups share their work. The names give a tile's rows and columns.
enum class Tiling {
  kTogether128x256,  // Each takes half of the rows.
  kTogether256x128,
  kInTurns128x128,  // Each takes every other tile, and finishes one while the other multiplies.
};

struct ProductChoice {
  Tiling tiling;  // A tree has a tiling of its own.
  int band;       // See tile_in_bands().
};

struct AttentionChoice {
  bool is_persistent;  // A block for each multiprocessor, or else for each task.
};

// The usual ones, or those that Queue::variant names.
ProductChoice choice_for(const Queue& queue, const Product& product);
AttentionChoice choice_for(const Queue& queue, AttentionPass pass);

// A box's rows are 128 bytes, which is the span of the swizzle that spreads them over the banks.
inline constexpr int kRowBytes = 128;

// A tensor of three dimensions, the contiguous one first. A box has kRowBytes of that, and `box`
// entries of the other two. What a box has outside the tensor is read as zeros and never written.
struct BoxedTensor {
  const std::byte* data;
  ElementType type;
  std::array<int64_t, 3> sizes;
  std::array<int64_t, 2> strides;  // In elements.
  std::array<int, 2> box;
};

CUtensorMap map_of(Queue& queue, const BoxedTensor& tensor);

// One launch each. Products have up to kMostProducts parts, with kMostOperands operands in all.
inline constexpr size_t kMostProducts = 8;
inline constexpr size_t kMostOperands = 16;
inline constexpr size_t kMostTerms = 4;
void launch_chains(Queue& queue, std::span<const Product> products);
void launch_trees(Queue& queue, std::span<const Product> products);
void launch_head_products(Queue& queue, std::span<const Product> products);
void launch_attention(Queue& queue, const AttentionRule& rule, std::span<const AttentionRow> rows);
void launch_query_gradients(Queue& queue, const AttentionRule& rule,
                            std::span<const AttentionRow> rows);
void launch_key_gradients(Queue& queue, const AttentionRule& rule,
                          std::span<const AttentionRow> rows);

}  // namespace lockstep::cuda::hopper

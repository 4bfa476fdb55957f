// Our own matrix product, which defines the bits of exact numerics on a GPU. The tree over grains
// and the rounding to fixed point happen before a tile leaves its block.
#include "runtime/cuda/kernels/warp_product.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMostTerms = 16;

struct Terms {
  ProductTerm list[kMostTerms];  // Their depths are those of one grain.
  int count;
  int grains;
};

// Walks through the tiles of depth: by grain, then by term. Tiles start anew with each of these.
template <int kDepth>
struct DepthCursor {
  __device__ __forceinline__ bool is_done() const { return grain == terms->grains; }
  __device__ __forceinline__ int left_in_term() const {
    return static_cast<int>(terms->list[term].depth) - offset;
  }
  __device__ __forceinline__ bool ends_grain() const {
    return left_in_term() <= kDepth && term + 1 == terms->count;
  }

  __device__ __forceinline__ void advance() {
    offset = left_in_term() > kDepth ? offset + kDepth : 0;
    term = offset > 0 ? term : term + 1;
    if (term == terms->count) {
      term = 0;
      ++grain;
    }
  }

  const Terms* terms;
  int grain = 0;
  int term = 0;
  int offset = 0;
};

// Eight warps, as 2 × 4, share a tile of 128 × 128 results.
template <typename Element, bool kLeftMajor, bool kRightMajor>
struct ProductBlock {
  static constexpr int kThreads = 256;
  static constexpr int kSide = 128;
  static constexpr int kDepth = 64 / sizeof(Element);
  static constexpr int kStages = 4;
  // Tiles are taken in bands of this many rows, so that running blocks share both operands.
  static constexpr int kBand = 8;

  template <bool kDepthMajor>
  using Tile = SharedTile<Element, kDepthMajor ? kDepth : kSide, kDepthMajor ? kSide : kDepth>;
  using Sums = WarpSums<64, 32>;
  using Results = ResultTile<kSide, kSide, kThreads>;
  using Cursor = DepthCursor<kDepth>;
  static constexpr int kStageBytes = Tile<kLeftMajor>::kBytes + Tile<kRightMajor>::kBytes;
  static constexpr int kSharedBytes = std::max(kStages * kStageBytes, Results::kBytes);

  __device__ __forceinline__ void operator()() const {
    const int down = static_cast<int>(divide_up(rows, kSide));
    const int across = static_cast<int>(divide_up(columns, kSide));
    for (int task = static_cast<int>(blockIdx.x); task < down * across;
         task += static_cast<int>(gridDim.x)) {
      const int band = task / (kBand * across) * kBand;
      const int height = smaller(down - band, kBand);
      const int place = task % (kBand * across);
      compute_tile((band + place % height) * kSide, place / height * kSide);
    }
  }

  // `operand` is outer × depth.
  template <bool kDepthMajor>
  __device__ __forceinline__ static void fill(int offset, const Operand& operand, int outer,
                                              int outer_end, int64_t depth, int depth_count) {
    const auto* data = reinterpret_cast<const Element*>(operand.data);
    const Tile<kDepthMajor> tile(offset);
    if constexpr (kDepthMajor) {
      tile.template fill<kThreads>(data + depth * operand.column_stride + outer,
                                   operand.column_stride, depth_count, outer_end - outer);
    } else {
      tile.template fill<kThreads>(data + outer * operand.row_stride + depth, operand.row_stride,
                                   outer_end - outer, depth_count);
    }
  }

  __device__ __forceinline__ void compute_tile(int row, int column) const {
    constexpr int kRightOffset = Tile<kLeftMajor>::kBytes;
    const int warp_row = warp_index() / 4 * 64;
    const int warp_column = warp_index() % 4 * 32;
    Sums sums;
    const auto load = [&](const Cursor& at, int stage) {
      const ProductTerm& term = terms.list[at.term];
      const int64_t depth = at.grain * term.depth + at.offset;
      fill<kLeftMajor>(stage * kStageBytes, term.left, row, rows, depth, at.left_in_term());
      fill<kRightMajor>(stage * kStageBytes + kRightOffset, term.right.transposed(), column,
                        columns, depth, at.left_in_term());
    };
    run_pipeline<kStages>(Cursor{&terms}, load, [&](const Cursor& at, int stage) {
      if (row + warp_row >= rows || column + warp_column >= columns) {
        return;
      }
      add_product<kDepth>(sums,
                          factor_of<kLeftMajor>(Tile<kLeftMajor>(stage * kStageBytes), warp_row),
                          factor_of<kRightMajor>(
                              Tile<kRightMajor>(stage * kStageBytes + kRightOffset), warp_column));
      if (at.ends_grain()) {
        sums.template end_grain<kThreads>(at.grain, terms.grains, stacks.own());
      }
    });
    const Array array(result.data, result.type);
    Contributions contribution(rule);
    Results::drain(sums, warp_row, warp_column, smaller(rows - row, kSide), columns - column,
                   [&](int down, int across, int count, const Pack& pack) {
                     const int64_t first = (row + down) * result.row_stride + column + across;
                     if (is_added) {
                       contribution.add(pack);
                       contribution.move_into(array, first, count);
                     } else {
                       array.store(first, count, pack);
                     }
                   });
  }

  Terms terms;
  int rows;
  int columns;
  Operand result;
  bool is_added;
  GradientRule rule;
  TreeStacks stacks;
};

template <typename Block>
void launch_product(Queue& queue, const Product& product) {
  Terms terms = {{}, static_cast<int>(product.terms.size()), static_cast<int>(product.grains)};
  for (int index = 0; index < terms.count; ++index) {
    terms.list[index] = product.terms[index];
    terms.list[index].depth /= product.grains;
  }
  const TreeStacks stacks(queue, product.grains, Block::Sums::kBytes * Block::kThreads);
  const int64_t tiles =
      divide_up(product.rows, Block::kSide) * divide_up(product.columns, Block::kSide);
  launch_blocks(queue, stacks.blocks_for(tiles),
                Block{terms, static_cast<int>(product.rows), static_cast<int>(product.columns),
                      product.result, product.is_added, product.rule, stacks});
}

}  // namespace

void multiply_with_own_kernel(Queue& queue, const Product& product) {
  if (product.terms.size() > kMostTerms ||
      (product.left_is_depth_major && !product.right_is_depth_major)) {
    queue.fail("a product has more than 16 terms, or operands that no kernel reads");
    return;
  }
  with_float_type(product.terms.front().left.type, [&](auto element) {
    using Element = decltype(element);
    if (product.left_is_depth_major) {
      launch_product<ProductBlock<Element, true, true>>(queue, product);
    } else if (product.right_is_depth_major) {
      launch_product<ProductBlock<Element, false, true>>(queue, product);
    } else {
      launch_product<ProductBlock<Element, false, false>>(queue, product);
    }
  });
}

void multiply(Queue& queue, const Product& product) {
  if (queue.library == nullptr || !queue.library->try_to_multiply(queue, product)) {
    multiply_with_own_kernel(queue, product);
  }
}

}  // namespace lockstep::cuda

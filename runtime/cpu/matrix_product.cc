#include "runtime/cpu/matrix_product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/cpu/operands.h"
#include "runtime/cpu/sum_tree.h"

namespace lockstep::cpu {
namespace {

// Below this many multiply-adds, sharing a product costs more than it saves.
constexpr int64_t kMinimumSharedWork = int64_t{1} << 19;
// A multiple of what every path's strips have.
constexpr int64_t kRowUnit = 96;
// A multiple of what every path adds in one step, so that the cut changes no bit.
constexpr int64_t kDepthUnit = 32;

struct Range {
  int64_t first;
  int64_t count;
};

// Part `index` of `parts` nearly equal ones, cut at multiples of `unit`.
Range part_of(Range whole, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = divide_up(whole.count, unit);
  const int64_t first = units * index / parts * unit;
  return {whole.first + first, std::min(whole.count, units * (index + 1) / parts * unit) - first};
}

// A part of a result. Its whole depth stays on one thread, so the cut changes no bit.
struct Block {
  const Product* product;
  Range rows;
  Range columns;
};
using Blocks = absl::InlinedVector<Block, 64>;

Blocks cut_into_blocks(const Primitives& primitives, std::span<const Product> products,
                       int64_t most_columns) {
  Blocks blocks;
  for (const Product& product : products) {
    const int64_t row_parts = divide_up(product.rows, kMaxBlockRows);
    const int64_t column_parts = divide_up(product.columns, most_columns);
    for (int64_t index = 0; index < row_parts * column_parts; ++index) {
      blocks.push_back({&product,
                        part_of({0, product.rows}, kRowUnit, row_parts, index / column_parts),
                        part_of({0, product.columns}, primitives.tile_columns, column_parts,
                                index % column_parts)});
    }
  }
  return blocks;
}

// The blocks that would leave threads idle in the last round are cut by rows. That packs their
// right operand more than once, so the others stay whole.
Blocks share_among_threads(const Primitives& primitives, std::span<const Product> products,
                           int64_t threads) {
  Blocks blocks = cut_into_blocks(primitives, products, kMaxBlockColumns);
  if (2 * std::ssize(blocks) < threads) {
    blocks = cut_into_blocks(primitives, products, kMaxTileColumns);
  }
  const int64_t rest = std::ssize(blocks) % threads;
  const Blocks last(blocks.end() - rest, blocks.end());
  blocks.resize(blocks.size() - rest);
  for (const Block& block : last) {
    const int64_t parts =
        std::min(threads / std::gcd(rest, threads), divide_up(block.rows.count, kRowUnit / 2));
    for (int64_t part = 0; part < parts; ++part) {
      blocks.push_back(
          {block.product, part_of(block.rows, primitives.tile_rows, parts, part), block.columns});
    }
  }
  return blocks;
}

// One stretch of one term's depth.
struct Pass {
  const ProductTerm* term;
  Range depth;
  int64_t grain;
  bool starts_chain;
  bool ends_chain;
};
using Passes = absl::InlinedVector<Pass, 32>;

OperandForm form_of(const Primitives& primitives, const ProductTerm& term) {
  return {primitives, term.left.type, term.right.type};
}

Passes passes_of(const Primitives& primitives, const Product& product) {
  Passes passes;
  for (int64_t grain = 0; grain < product.grains; ++grain) {
    for (const ProductTerm& term : product.terms) {
      const int64_t depth = term.depth / product.grains;
      const int64_t parts =
          divide_up(form_of(primitives, term).steps(depth), primitives.block_depth);
      const bool is_first = product.adds_terms_apart || &term == &product.terms.front();
      const bool is_last = product.adds_terms_apart || &term == &product.terms.back();
      for (int64_t part = 0; part < parts; ++part) {
        passes.push_back({&term, part_of({grain * depth, depth}, kDepthUnit, parts, part), grain,
                          is_first && part == 0 && !product.continues_result,
                          is_last && part + 1 == parts});
      }
    }
  }
  return passes;
}

Upcoming right_operand_of(const Pass& pass, Range columns) {
  const Operand right = pass.term->right.from(pass.depth.first, columns.first);
  const int64_t size = element_bytes(right.type);
  return right.column_stride == 1
             ? Upcoming{right.data, pass.depth.count, columns.count * size, right.row_stride * size}
             : Upcoming{right.data, columns.count, pass.depth.count * size,
                        right.column_stride * size};
}

class BlockMultiplier {
 public:
  BlockMultiplier(const Primitives& primitives, Scratch& scratch, const Block& block)
      : primitives_(primitives),
        scratch_(scratch),
        product_(*block.product),
        rows_(block.rows),
        columns_(block.columns) {}

  // `next` is the block that this thread is likely to take afterwards, if any.
  void run(const Block* next) {
    const Passes passes = passes_of(primitives_, product_);
    for (const Pass& pass : passes) {
      const OperandForm form = form_of(primitives_, *pass.term);
      BlockProduct block = prepare(form, pass);
      if (&pass != &passes.back()) {
        block.upcoming = right_operand_of((&pass)[1], columns_);
      } else if (next != nullptr) {
        block.upcoming =
            right_operand_of(passes_of(primitives_, *next->product).front(), next->columns);
      }
      const TreeStep step = tree_step(pass.grain, product_.grains);
      block.initial = pass.starts_chain ? Rows{} : stack(step.level);
      block.result = stack(step.level);
      if (pass.ends_chain) {
        add_epilogue(block, step, pass.grain + 1 == product_.grains);
      }
      form.multiply(block);
    }
  }

 private:
  bool sums_in_result() const {
    return product_.sum.data == nullptr && product_.result.type == ElementType::kFloat32;
  }

  // The bottom of the stack is the result itself where that can be.
  Rows stack(int level) const {
    if (level > 0 || !sums_in_result()) {
      return {scratch_.levels[level], kMaxBlockColumns};
    }
    const Operand result = product_.result.from(rows_.first, columns_.first);
    return {reinterpret_cast<float*>(result.data), result.row_stride};
  }

  BlockProduct prepare(const OperandForm& form, const Pass& pass) {
    const auto [first, depth] = pass.depth;
    form.pack(pass.term->right.from(first, columns_.first), depth, columns_.count, scratch_.staged,
              scratch_.panels);
    return {.rows = rows_.count,
            .columns = columns_.count,
            .depth = form.steps(depth),
            .left = form.read(pass.term->left.from(rows_.first, first), rows_.count, depth,
                              scratch_.staged),
            .right = scratch_.panels,
            .right_depth_stride = primitives_.tile_columns,
            .right_panel_stride = primitives_.tile_columns * form.steps(depth)};
  }

  // The tree's additions and the roundings happen while the sums are at hand.
  void add_epilogue(BlockProduct& block, TreeStep step, bool is_last_grain) {
    for (int merge = 0; merge < step.merges; ++merge) {
      addends_[merge] = stack(step.level - 1 - merge);
    }
    block.addends = addends_.data();
    block.addend_count = step.merges;
    block.result = stack(step.level - step.merges);
    if (is_last_grain && product_.sum.data != nullptr) {
      block.sum = product_.sum;
      block.sum.data +=
          rows_.first * block.sum.stride_bytes + columns_.first * element_bytes(block.sum.type);
    } else if (is_last_grain && !sums_in_result()) {
      const Operand result = product_.result.from(rows_.first, columns_.first);
      block.rounded = {result.data, result.type, result.row_stride * element_bytes(result.type)};
    }
  }

  const Primitives& primitives_;
  Scratch& scratch_;
  const Product& product_;
  const Range rows_;
  const Range columns_;
  std::array<Rows, kMaxTreeLevels> addends_;
};

void multiply_block(const Primitives& primitives, Scratch& scratch, const Blocks& blocks,
                    int64_t index, int64_t threads) {
  BlockMultiplier(primitives, scratch, blocks[index])
      .run(index + threads < std::ssize(blocks) ? &blocks[index + threads] : nullptr);
}

}  // namespace

void multiply(Workers& workers, std::span<const Product> products) {
  int64_t work = 0;
  for (const Product& product : products) {
    work += product.rows * product.columns * product.terms.front().depth;
  }
  const int64_t threads = work < kMinimumSharedWork ? 1 : workers.threads();
  const Blocks blocks = share_among_threads(workers.primitives(), products, threads);
  workers.for_each_task(std::ssize(blocks), [&](int64_t index, Scratch& scratch) {
    multiply_block(workers.primitives(), scratch, blocks, index, threads);
  });
}

void multiply_on_this_thread(const Primitives& primitives, Scratch& scratch,
                             const Product& product) {
  const Blocks blocks = cut_into_blocks(primitives, {&product, 1}, kMaxBlockColumns);
  for (int64_t index = 0; index < std::ssize(blocks); ++index) {
    multiply_block(primitives, scratch, blocks, index, 1);
  }
}

}  // namespace lockstep::cpu

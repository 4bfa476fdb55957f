#include "runtime/cpu/matrix_product.h"

#include <algorithm>
#include <array>

#include "runtime/cpu/sum_tree.h"

namespace lockstep::cpu {
namespace {

// Below this many multiply-adds, sharing a product costs more than it saves.
constexpr int64_t kMinimumSharedWork = int64_t{1} << 19;

struct Range {
  int64_t first;
  int64_t count;
};

// Part `index` of `parts` nearly equal ones, cut at multiples of `unit`.
Range part_of(int64_t total, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = divide_up(total, unit);
  const int64_t first = units * index / parts * unit;
  return {first, std::min(total, units * (index + 1) / parts * unit) - first};
}

// How the result is cut into blocks. A block's whole depth stays on one thread, so the cut changes
// no bit.
struct Grid {
  int64_t row_parts;
  int64_t column_parts;

  int64_t blocks() const { return row_parts * column_parts; }
};

Grid choose_grid(const Primitives& primitives, const Product& product, int64_t threads) {
  Grid grid = {divide_up(product.rows, kMaxBlockRows),
               divide_up(product.columns, kMaxBlockColumns)};
  const int64_t row_tiles = divide_up(product.rows, primitives.tile_rows);
  // With few blocks, a number that the threads do not divide leaves some idle for long.
  while (grid.blocks() % threads != 0 && grid.blocks() < 8 * threads) {
    // Each row part packs the right operand again, which costs more than reading the left again.
    if (product.columns / (grid.column_parts + 1) >= std::max<int64_t>(96, kMaxTileColumns)) {
      ++grid.column_parts;
    } else if (grid.row_parts < row_tiles) {
      ++grid.row_parts;
    } else {
      break;
    }
  }
  return grid;
}

class BlockMultiplier {
 public:
  BlockMultiplier(const Primitives& primitives, Scratch& scratch, const Product& product, Grid grid,
                  int64_t index)
      : primitives_(primitives),
        scratch_(scratch),
        product_(product),
        rows_(
            part_of(product.rows, primitives.tile_rows, grid.row_parts, index / grid.column_parts)),
        columns_(part_of(product.columns, primitives.tile_columns, grid.column_parts,
                         index % grid.column_parts)) {}

  bool run() {
    bool in_range = true;
    for (int64_t grain = 0; grain < product_.grains; ++grain) {
      in_range &= multiply_grain(grain);
    }
    if (product_.sum.data == nullptr && !sums_in_result()) {
      round_into_result();
    }
    return in_range;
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

  void round_into_result() const {
    for (int64_t row = 0; row < rows_.count; ++row) {
      const Operand result = product_.result.from(rows_.first + row, columns_.first);
      primitives_.narrow(scratch_.levels[0] + row * kMaxBlockColumns, columns_.count, result.type,
                         result.data);
    }
  }

  bool multiply_grain(int64_t grain) {
    const TreeStep step = tree_step(grain, product_.grains);
    bool started = product_.continues_result;
    bool in_range = true;
    for (const ProductTerm& term : product_.terms) {
      const int64_t grain_depth = term.depth / product_.grains;
      const int64_t parts = divide_up(grain_depth, kMaxBlockDepth);
      for (int64_t part = 0; part < parts; ++part) {
        Range depth = part_of(grain_depth, 8, parts, part);
        depth.first += grain * grain_depth;
        BlockProduct block = prepare(term, depth);
        block.initial = started ? stack(step.level) : Rows{};
        block.result = stack(step.level);
        if (&term == &product_.terms.back() && part + 1 == parts) {
          add_epilogue(block, step, grain + 1 == product_.grains);
        }
        in_range &= primitives_.multiply_block(block);
        started = true;
      }
    }
    return in_range;
  }

  BlockProduct prepare(const ProductTerm& term, Range depth) {
    pack(as_floats(primitives_, term.right.from(depth.first, columns_.first), depth.count,
                   columns_.count, scratch_.staged),
         depth.count);
    return {.rows = rows_.count,
            .columns = columns_.count,
            .depth = depth.count,
            .left = as_floats(primitives_, term.left.from(rows_.first, depth.first), rows_.count,
                              depth.count, scratch_.staged),
            .right = scratch_.panels,
            .right_depth_stride = primitives_.tile_columns,
            .right_panel_stride = primitives_.tile_columns * depth.count};
  }

  void pack(Matrix right, int64_t depth) {
    if (right.column_stride == 1) {
      primitives_.pack_panels(right, depth, columns_.count, scratch_.panels);
      return;
    }
    const int64_t width = primitives_.tile_columns;
    for (int64_t column = 0; column < columns_.count; column += width) {
      float* panel = scratch_.panels + column * depth;
      const int64_t columns = std::min(width, columns_.count - column);
      if (columns < width) {
        std::fill_n(panel, width * depth, 0.0F);
      }
      primitives_.transpose({right.data + column * right.column_stride, right.column_stride},
                            columns, depth, {panel, width});
    }
  }

  // The tree's additions and the rounding to fixed point happen while the sums are in registers.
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
    }
  }

  const Primitives& primitives_;
  Scratch& scratch_;
  const Product& product_;
  const Range rows_;
  const Range columns_;
  std::array<Rows, kMaxTreeLevels> addends_;
};

}  // namespace

Matrix as_floats(const Primitives& primitives, const Operand& operand, int64_t rows,
                 int64_t columns, float* room) {
  if (operand.type == ElementType::kFloat32) {
    return {reinterpret_cast<const float*>(operand.data), operand.row_stride,
            operand.column_stride};
  }
  if (operand.column_stride != 1) {
    as_floats(primitives, operand.transposed(), columns, rows, room);
    return {room, 1, rows};
  }
  for (int64_t row = 0; row < rows; ++row) {
    primitives.widen(operand.type, operand.from(row, 0).data, columns, room + row * columns);
  }
  return {room, columns, 1};
}

bool multiply(Workers& workers, const Product& product) {
  const int64_t work = product.rows * product.columns * product.terms.front().depth;
  const Grid grid =
      choose_grid(workers.primitives(), product, work < kMinimumSharedWork ? 1 : workers.threads());
  std::atomic<bool> in_range = true;
  workers.for_each_task(grid.blocks(), [&](int64_t index, Scratch& scratch) {
    if (!BlockMultiplier(workers.primitives(), scratch, product, grid, index).run()) {
      in_range = false;
    }
  });
  return in_range;
}

bool multiply_on_this_thread(const Primitives& primitives, Scratch& scratch,
                             const Product& product) {
  const Grid grid = choose_grid(primitives, product, 1);
  bool in_range = true;
  for (int64_t index = 0; index < grid.blocks(); ++index) {
    in_range &= BlockMultiplier(primitives, scratch, product, grid, index).run();
  }
  return in_range;
}

}  // namespace lockstep::cpu

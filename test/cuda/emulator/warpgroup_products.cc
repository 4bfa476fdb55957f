#include "test/cuda/emulator/warpgroup_products.h"

#include <algorithm>
#include <vector>

#include "test/cuda/emulator/copies.h"
#include "test/cuda/emulator/rules.h"
#include "test/cuda/emulator/tensor_cores.h"
#include "test/cuda/emulator/threads.h"

namespace lockstep::emulator {
namespace {

constexpr int kMostColumns = 256;
constexpr int kGroupThreads = 128;

struct Started {
  WarpgroupProduct product;
  int group;
};

// The values of sums that products are under way on.
struct HeldSums {
  float* registers;
  int count;
  std::array<float, kMostColumns / 2> values;
};

struct ThreadProducts {
  HeldSums* held_at(const float* registers) {
    const auto found = std::ranges::find(held, registers, &HeldSums::registers);
    return found != held.end() ? &*found : nullptr;
  }

  int first_row = 0;  // Of its warp.
  std::vector<Started> started;
  std::vector<HeldSums> held;
  int groups = 0;
  int due = 0;  // Of `started`, at a wait.
  bool has_begun = false;
};

std::vector<ThreadProducts> threads;

ThreadProducts& own() { return threads[current.thread.x]; }

// Calls visit(outer, depth, offset in shared memory) for each 16 bytes of an operand.
template <typename Visit>
void for_each_vector(SharedOperand operand, int first_outer, int outers, Visit visit) {
  for (int outer = 0; outer < outers; outer += operand.is_depth_major ? 8 : 1) {
    for (int depth = 0; depth < 16; depth += operand.is_depth_major ? 1 : 8) {
      visit(outer, depth, operand.address_of(first_outer + outer, depth) - kSharedBase);
    }
  }
}

// Element (outer, depth) goes to values[outer * outer_stride + depth * depth_stride].
void read(ElementType type, SharedOperand operand, int first_outer, int outers, float* values,
          int outer_stride, int depth_stride) {
  const int step = operand.is_depth_major ? outer_stride : depth_stride;
  const std::byte* const shared = shared_memory();
  for_each_vector(operand, first_outer, outers, [&](int outer, int depth, uint32_t offset) {
    float vector[8];
    widen(type, shared + offset, 8, vector);
    for (int index = 0; index < 8; ++index) {
      values[outer * outer_stride + depth * depth_stride + index * step] = vector[index];
    }
  });
}

void require_arrived(SharedOperand operand, int first_outer, int outers) {
  require(operand.descriptor >> 46 == 1 << 16,
          "a descriptor has the 128-byte swizzle and no base offset");
  for_each_vector(operand, first_outer, outers,
                  [](int /*outer*/, int /*depth*/, uint32_t offset) { require_readable(offset); });
}

void run(const Lanes& lanes, int index) {
  const auto lane_at = [&](int lane) -> auto& {
    return *static_cast<ThreadProducts*>(lanes[lane]);
  };
  const WarpgroupProduct& first = lane_at(0).started[index].product;
  float left[16][16];
  float right[16 * kMostColumns];
  double products[16 * kMostColumns];
  if (first.left_pairs == nullptr) {
    read(first.type, first.left, lane_at(0).first_row, 16, &left[0][0], 16, 1);
  }
  for (int lane = 0; first.left_pairs != nullptr && lane < 32; ++lane) {
    read_left_fragment(first.type, lane_at(lane).started[index].product.left_pairs, lane, left);
  }
  read(first.type, first.right, 0, first.columns, right, 1, first.columns);
  static const bool is_faulty = setting("FAULT") == "wgmma";
  left[15][15] *= is_faulty ? 1 + 0x1p-10F : 1;
  multiply_block(left, right, first.columns, products);
  for (int lane = 0; lane < 32; ++lane) {
    const WarpgroupProduct& product = lane_at(lane).started[index].product;
    require(product.left == first.left && product.right == first.right,
            "the lanes of a warp give one descriptor");
    float* sums = lane_at(lane).held_at(product.sums)->values.data();
    const double* upper = products + lane / 4 * first.columns + lane % 4 * 2;
    const double* lower = upper + 8 * first.columns;
    for (int column = 0; column < first.columns; column += 8, sums += 4) {
      const double terms[] = {upper[column], upper[column + 1], lower[column], lower[column + 1]};
      for (int slot = 0; slot < 4; ++slot) {
        sums[slot] = truncated((first.adds ? sums[slot] : 0) + terms[slot]);
      }
    }
  }
}

void run_due(const Lanes& lanes) {
  const int due = static_cast<ThreadProducts*>(lanes[0])->due;
  for (void* lane : lanes) {
    require(static_cast<ThreadProducts*>(lane)->due == due,
            "the lanes of a warp start the same products");
  }
  for (int index = 0; index < due; ++index) {
    run(lanes, index);
  }
}

}  // namespace

void begin_products() { own().has_begun = true; }

void start_product(const WarpgroupProduct& product) {
  ThreadProducts& thread = own();
  require(thread.has_begun, "a fence comes before each group of products");
  if (current.thread.x % 32 == 0) {
    require_arrived(product.right, 0, product.columns);
    if (product.left_pairs == nullptr) {
      require_arrived(product.left, thread.first_row, 16);
    }
  }
  if (thread.held_at(product.sums) == nullptr) {
    HeldSums& held = thread.held.emplace_back(product.sums, product.columns / 2);
    std::copy_n(held.registers, held.count, held.values.begin());
    std::fill_n(reinterpret_cast<std::byte*>(held.registers), held.count * sizeof(float), kPoison);
  }
  thread.started.push_back({product, thread.groups});
}

void commit_products() {
  ++own().groups;
  own().has_begun = false;
}

void wait_for_products(int pending) {
  ThreadProducts& thread = own();
  thread.due = static_cast<int>(std::ranges::count_if(
      thread.started, [&](const Started& each) { return each.group < thread.groups - pending; }));
  meet_warp(run_due, &thread);
  thread.started.erase(thread.started.begin(), thread.started.begin() + thread.due);
  std::erase_if(thread.held, [&](const HeldSums& held) {
    if (std::ranges::any_of(thread.started, [&](const Started& each) {
          return each.product.sums == held.registers;
        })) {
      return false;
    }
    const auto* bits = reinterpret_cast<const int32_t*>(held.registers);
    require(std::count(bits, bits + held.count, -1) == held.count,
            "nothing writes the sums of a product that is under way");
    std::copy_n(held.values.begin(), held.count, held.registers);
    return true;
  });
}

void start_products_of_block(unsigned count) {
  threads.resize(count);
  for (unsigned index = 0; index < count; ++index) {
    threads[index].first_row = static_cast<int>(index % kGroupThreads / 32 * 16);
    threads[index].groups = 0;
  }
}

void require_products_done() {
  for (size_t index = 0; index < threads.size(); ++index) {
    require(threads[index].started.empty(), "a thread waits for its products before it ends");
    require(threads[index].groups == threads[index / kGroupThreads * kGroupThreads].groups,
            "all warps of a warpgroup take part in its products");
  }
}

}  // namespace lockstep::emulator

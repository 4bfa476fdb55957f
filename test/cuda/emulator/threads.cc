#include "test/cuda/emulator/threads.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include <boost/context/fiber.hpp>

#include "test/cuda/emulator/copies.h"
#include "test/cuda/emulator/rules.h"
#include "test/cuda/emulator/warpgroup_products.h"

namespace lockstep::emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kWarpSize = 32;
constexpr size_t kGuardBytes = 4096;

enum class State { kReady, kInWarpOperation, kAtBarrier, kWaiting, kFinished };

struct Thread {
  fiber own;
  fiber scheduler;
  State state = State::kReady;
  void (*operation)(const Lanes&) = nullptr;
  void* operands = nullptr;
  const std::function<bool()>* condition = nullptr;
  std::vector<std::byte> stack = std::vector<std::byte>(64 << 10);
};

struct KeptStack {
  boost::context::stack_context allocate() const {
    boost::context::stack_context context;
    context.size = memory->size();
    context.sp = memory->data() + memory->size();
    return context;
  }
  void deallocate(boost::context::stack_context& /*context*/) const {}

  std::vector<std::byte>* memory;
};

// The machine's lock lets one kernel run at a time.
struct Block {
  std::vector<Thread> threads;
  std::vector<std::byte> shared;
  size_t shared_bytes = 0;
  Thread* running = nullptr;
} block;

std::vector<unsigned> in_order(unsigned count, Order order) {
  static std::mt19937 generator;  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == Order::kDescending) {
    std::ranges::reverse(indices);
  } else if (order == Order::kShuffled) {
    std::ranges::shuffle(indices, generator);
  }
  return indices;
}

void yield(State state) {
  Thread& thread = *block.running;
  thread.state = state;
  thread.scheduler = std::move(thread.scheduler).resume();
}

// Until no lane can go on. Returns whether any did.
bool run_warp(unsigned warp, const std::vector<unsigned>& lanes) {
  const std::span threads(&block.threads[warp * kWarpSize], kWarpSize);
  for (bool has_run = false;;) {
    unsigned met = 0;
    for (const unsigned lane : lanes) {
      Thread& thread = threads[lane];
      if (thread.state == State::kReady ||
          (thread.state == State::kWaiting && (*thread.condition)())) {
        has_run = true;
        block.running = &thread;
        current.thread.x = warp * kWarpSize + lane;
        thread.own = std::move(thread.own).resume();
      }
      met += thread.state == State::kInWarpOperation ? 1 : 0;
    }
    if (met < kWarpSize) {
      return has_run;
    }
    Lanes operands{};
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      require(threads[lane].operation == threads[0].operation,
              "a warp's lanes meet at one operation");
      operands[lane] = threads[lane].operands;
      threads[lane].state = State::kReady;
    }
    threads[0].operation(operands);
  }
}

// When no thread can go on. Returns false if the block has ended.
bool end_stall(std::span<Thread> threads, Order order) {
  const auto count = [&](State state) -> size_t {
    return std::ranges::count(threads, state, &Thread::state);
  };
  if (count(State::kAtBarrier) == threads.size()) {
    std::ranges::for_each(threads, [](Thread& thread) { thread.state = State::kReady; });
    return true;
  }
  if (count(State::kFinished) == threads.size()) {
    return false;
  }
  require(count(State::kWaiting) > 0,
          "all lanes of a warp take part in its operations, and all threads of a block in its "
          "barriers");
  require(land_a_load(order != Order::kAscending), "each phase that a thread waits for ends");
  return true;
}

void run_block(unsigned count, Order order, const std::function<void()>& body) {
  block.shared.assign(block.shared_bytes + kGuardBytes, kPoison);
  start_copies_of_block(count, block.shared_bytes);
  start_products_of_block(count);
  const std::span threads(block.threads.data(), count);
  for (Thread& thread : threads) {
    thread.state = State::kReady;
    thread.own = fiber(std::allocator_arg, KeptStack{&thread.stack}, [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      body();
      thread.state = State::kFinished;
      return std::move(thread.scheduler);
    });
  }
  for (bool has_run = true; has_run || end_stall(threads, order);) {
    has_run = false;
    const std::vector<unsigned> lanes = in_order(kWarpSize, order);
    for (const unsigned warp : in_order(count / kWarpSize, order)) {
      has_run |= run_warp(warp, lanes);
    }
  }
  require_copies_done();
  require_products_done();
  require(std::all_of(block.shared.end() - kGuardBytes, block.shared.end(),
                      [](std::byte byte) { return byte == kPoison; }),
          "a block stays within its shared memory");
}

struct Shuffle {
  uint64_t value;
  int lane;
  uint64_t result = 0;
};

void require_all_lanes(unsigned mask) { require(mask == UINT32_MAX, "masks name all lanes"); }

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, Order order,
              const std::function<void()>& body) {
  require(threads % kWarpSize == 0, "a block has whole warps");
  block.threads.resize(std::max<size_t>(threads, block.threads.size()));
  block.shared_bytes = shared_bytes;
  current.grid.x = blocks;
  for (const unsigned index : in_order(blocks, order)) {
    current.block.x = index;
    run_block(threads, order, body);
  }
}

std::byte* shared_memory() { return block.shared.data(); }

void require_shared(const void* address, size_t bytes) {
  const size_t offset = static_cast<const std::byte*>(address) - shared_memory();
  require(
      offset % bytes == 0 && offset < block.shared_bytes && offset + bytes <= block.shared_bytes,
      "an address in shared memory is aligned and within the block's");
}

void wait_for_block() { yield(State::kAtBarrier); }

void wait_until(const std::function<bool()>& holds) {
  if (!holds()) {
    block.running->condition = &holds;
    yield(State::kWaiting);
  }
}

void meet_warp(void (*operation)(const Lanes&), void* operands) {
  block.running->operation = operation;
  block.running->operands = operands;
  yield(State::kInWarpOperation);
}

uint64_t shuffle(unsigned mask, uint64_t value, int lane) {
  require_all_lanes(mask);
  Shuffle own = {value, lane};
  meet_warp(
      [](const Lanes& lanes) {
        for (void* operands : lanes) {
          auto& each = *static_cast<Shuffle*>(operands);
          each.result = static_cast<Shuffle*>(lanes.at(each.lane))->value;
        }
      },
      &own);
  return own.result;
}

unsigned ballot(unsigned mask, bool vote) {
  require_all_lanes(mask);
  unsigned own = vote ? 1 : 0;
  meet_warp(
      [](const Lanes& lanes) {
        unsigned votes = 0;
        for (unsigned lane = 0; lane < kWarpSize; ++lane) {
          votes |= *static_cast<unsigned*>(lanes[lane]) << lane;
        }
        for (void* operands : lanes) {
          *static_cast<unsigned*>(operands) = votes;
        }
      },
      &own);
  return own;
}

}  // namespace lockstep::emulator

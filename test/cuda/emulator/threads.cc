#include "test/cuda/emulator/threads.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include <boost/context/fiber.hpp>

#include "test/cuda/emulator/rules.h"

namespace lockstep::emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kWarpSize = 32;
constexpr size_t kGuardBytes = 4096;
constexpr int kPoison = 0xff;

struct Copy {
  void* destination;
  int size;
  const void* source;
  int bytes;
  int group;
};

enum class State { kReady, kInWarpOperation, kAtBarrier, kFinished };

struct Thread {
  fiber own;
  fiber scheduler;
  State state = State::kReady;
  void (*operation)(const Lanes&) = nullptr;
  void* operands = nullptr;
  std::vector<Copy> copies;
  int groups = 0;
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

// Until each lane is at a barrier or has ended. Returns whether any is at a barrier.
bool run_warp(unsigned warp, const std::vector<unsigned>& lanes) {
  Thread* const threads = &block.threads[warp * kWarpSize];
  for (;;) {
    std::array<unsigned, 4> counts{};
    for (const unsigned lane : lanes) {
      if (Thread& thread = threads[lane]; thread.state != State::kFinished) {
        block.running = &thread;
        current.thread.x = warp * kWarpSize + lane;
        thread.own = std::move(thread.own).resume();
      }
      ++counts[static_cast<int>(threads[lane].state)];
    }
    if (counts[static_cast<int>(State::kInWarpOperation)] == 0) {
      return counts[static_cast<int>(State::kAtBarrier)] > 0;
    }
    Lanes operands{};
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      require(threads[lane].state == State::kInWarpOperation &&
                  threads[lane].operation == threads[0].operation,
              "all lanes of a warp take part in its operations");
      operands[lane] = threads[lane].operands;
    }
    threads[0].operation(operands);
  }
}

void run_block(unsigned count, Order order, const std::function<void()>& body) {
  block.shared.assign(block.shared_bytes + kGuardBytes, std::byte{kPoison});
  for (unsigned index = 0; index < count; ++index) {
    Thread& thread = block.threads[index];
    thread.state = State::kReady;
    thread.own = fiber(std::allocator_arg, KeptStack{&thread.stack}, [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      body();
      require(thread.copies.empty(), "a thread waits for its copies before it ends");
      thread.state = State::kFinished;
      return std::move(thread.scheduler);
    });
  }
  for (bool is_running = true; is_running;) {
    unsigned waiting = 0;
    const std::vector<unsigned> lanes = in_order(kWarpSize, order);
    for (const unsigned warp : in_order(count / kWarpSize, order)) {
      waiting += run_warp(warp, lanes) ? kWarpSize : 0;
    }
    is_running = waiting > 0;
    require(!is_running || std::all_of(block.threads.begin(), block.threads.begin() + count,
                                       [](auto& each) { return each.state == State::kAtBarrier; }),
            "all threads of a block reach its barriers");
  }
  require(std::all_of(block.shared.end() - kGuardBytes, block.shared.end(),
                      [](std::byte byte) { return byte == std::byte{kPoison}; }),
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

void start_copy(void* destination, int size, const void* source, int bytes) {
  require_shared(destination, size);
  require(reinterpret_cast<uintptr_t>(source) % size == 0 && bytes >= 0 && bytes <= size,
          "a copy's source is aligned, and no longer than its destination");
  std::memset(destination, kPoison, size);
  block.running->copies.push_back({destination, size, source, bytes, block.running->groups});
}

void commit_copies() { ++block.running->groups; }

void wait_for_copies(int pending) {
  std::erase_if(block.running->copies, [&](const Copy& copy) {
    const bool is_due = copy.group < block.running->groups - pending;
    if (is_due) {
      std::memset(copy.destination, 0, copy.size);
      std::memcpy(copy.destination, copy.source, copy.bytes);
    }
    return is_due;
  });
}

}  // namespace lockstep::emulator

// Runs a kernel's threads as fibers, one at a time. A warp goes as far as it can before the next
// one starts, and so does a lane, which is the order most likely to show a missing barrier.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include <vector_types.h>

namespace lockstep::emulator {

// What a kernel's address points to.
struct Kernel {
  std::function<std::function<void()>(const void* argument)> bind;
};

// Of blocks, of warps and of lanes.
enum class Order { kAscending, kDescending, kShuffled };

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, Order order,
              const std::function<void()>& body);

struct Position {
  uint3 thread, block, grid;
};
inline Position current;

// Bytes that make a NaN of every type.
inline constexpr std::byte kPoison{0xff};

// Starts as NaNs. Its address in the shared window is kSharedBase.
inline constexpr uint32_t kSharedBase = 1024;
std::byte* shared_memory();
void require_shared(const void* address, size_t bytes);

void wait_for_block();
void wait_until(const std::function<bool()>& holds);

// Once all 32 lanes have come with the same operation, it runs once on their operands.
using Lanes = std::array<void*, 32>;
void meet_warp(void (*operation)(const Lanes&), void* operands);

uint64_t shuffle(unsigned mask, uint64_t value, int lane);
unsigned ballot(unsigned mask, bool vote);

}  // namespace lockstep::emulator

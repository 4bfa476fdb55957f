// Compiles many plans on all cores.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

#include "runtime/cpu/machine.h"

namespace lockstep::planner {

inline void in_parallel(size_t count, absl::FunctionRef<void(size_t)> work) {
  // Each thread holds a whole model's IR.
  constexpr size_t kMostThreads = 16;
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(
      std::min({count, kMostThreads, static_cast<size_t>(cpu::available_cores())}));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t index = next++; index < count; index = next++) {
        work(index);
      }
    });
  }
}

}  // namespace lockstep::planner

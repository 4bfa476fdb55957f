// Takes the place of Hopper's real platform.cuh, so that its kernels compile for the emulator.
#pragma once

#include "runtime/cuda/kernels/platform.cuh"
#include "test/cuda/emulator/warpgroup_products.h"

namespace lockstep::cuda::hopper {

using Barrier = uint64_t;

using emulator::arrive_after_copies;
using emulator::begin_products;
using emulator::commit_products;
using emulator::publish_to_engines;
using emulator::start_barrier;
using emulator::wait_for_phase;

inline void arrive(Barrier* barrier) { emulator::arrive(barrier, 0); }
inline void arrive_announcing(Barrier* barrier, int bytes) { emulator::arrive(barrier, bytes); }

template <typename Value>
void store_shared(std::byte* place, Value value) {
  emulator::require_shared(place, sizeof(value));
  emulator::note_written(place);
  std::memcpy(place, &value, sizeof(value));
}

struct Box {
  int x;
  int y;
  int z;
};

inline void load_box(const CUtensorMap& map, Box box, std::byte* destination, Barrier* barrier) {
  emulator::load_box(map, {box.x, box.y, box.z}, destination, barrier);
}
inline void store_box(const CUtensorMap& map, Box box, const std::byte* source) {
  emulator::store_box(map, {box.x, box.y, box.z}, source, false);
}
inline void add_box(const CUtensorMap& map, Box box, const std::byte* source) {
  emulator::store_box(map, {box.x, box.y, box.z}, source, true);
}

template <int kPending>
void wait_for_box_reads() {
  emulator::wait_for_box_reads(kPending);
}

// Registers are the compiler's matter.
template <int kCount>
void give_registers_down_to() {}
template <int kCount>
void take_registers_up_to() {}
template <typename Value>
void pin(Value& /*value*/) {}

template <int kPending>
void wait_for_products() {
  emulator::wait_for_products(kPending);
}

template <typename Element>
inline constexpr ElementType kTypeOf =
    std::is_same_v<Element, __half> ? ElementType::kFloat16 : ElementType::kBfloat16;

template <typename Element, bool kLeftMajor, bool kRightMajor, int kAcross>
void start_product(float (&sums)[kAcross][4], uint64_t left, uint64_t right, bool adds) {
  emulator::start_product({kTypeOf<Element>,
                           8 * kAcross,
                           &sums[0][0],
                           nullptr,
                           {left, kLeftMajor},
                           {right, kRightMajor},
                           adds});
}

template <typename Element, int kAcross>
void start_product(float (&sums)[kAcross][4], const uint32_t (&left)[4], uint64_t right) {
  emulator::start_product(
      {kTypeOf<Element>, 8 * kAcross, &sums[0][0], left, {}, {right, true}, true});
}

}  // namespace lockstep::cuda::hopper

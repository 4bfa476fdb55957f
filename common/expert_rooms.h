// Where an instruction on experts keeps its tensors within its workspace. The sizes hold for any
// routing, and the compiler, the verifier and the runtime all take them from here.
#pragma once

#include <array>

#include "common/numerics.h"

namespace lockstep {

// An expert is the gate, up and down matrices of a gated MLP, in this order.
inline constexpr int64_t kExpertMatrices = 3;
inline constexpr int64_t kMostExperts = 4096;

struct ExpertSizes {
  int64_t rows = 0;
  int64_t row_length = 0;
  int64_t block = 0;    // Zero unless the experts get a gradient.
  int64_t choices = 0;  // Of each token.
  int64_t features = 0;
  int64_t inner_features = 0;
  int64_t own_experts = 0;
  int64_t peers = 1;  // The ranks between which tokens travel.
  int64_t element_bytes = 0;
  bool is_backward = false;

  // An expert gets each token at most once, so any one rank's tokens for it fit a round of this
  // size.
  int64_t tokens() const { return rows * row_length; }
  // A slot is one choice of one token.
  int64_t slots() const { return tokens() * choices; }
  int64_t blocks_in_row() const { return block > 0 ? divide_up(row_length, block) : 1; }
  // The contributions that one rank's tokens may make to an expert's gradient.
  int64_t spans() const { return block > 0 ? rows * blocks_in_row() : 1; }
};

// Offsets in bytes.
class ExpertRooms {
 public:
  // Slots side by side. Results take the place of the inputs.
  struct Slots {
    int64_t inputs = 0;
    int64_t weights = 0;
    int64_t gradients = 0;
    int64_t weight_gradients = 0;
  };

  explicit ExpertRooms(const ExpertSizes& sizes) : home(take_slots(sizes, sizes.slots())) {
    for (int64_t* indices : {&tokens, &weight_places, &places}) {
      *indices = take(sizes.slots() * 4);
    }
    if (sizes.peers > 1) {
      visitors = {take_slots(sizes, sizes.tokens()), take_slots(sizes, sizes.tokens())};
      counts = take(sizes.peers * sizes.peers * sizes.own_experts * sizes.spans() * 4);
    }
    for (size_t index = 0; index < (sizes.is_backward ? inner.size() : 3); ++index) {
      inner[index] = take(sizes.tokens() * sizes.inner_features * sizes.element_bytes);
    }
  }

  int64_t bytes = 0;
  Slots home;
  // One round is computed while the next arrives.
  std::array<Slots, 2> visitors;
  // Gate, up and their activation, and then the gradients of these.
  std::array<int64_t, 6> inner = {};
  // See Routing in runtime/experts/routing.h.
  int64_t tokens = 0;
  int64_t weight_places = 0;
  int64_t places = 0;
  int64_t counts = 0;  // Those of all peers.

 private:
  int64_t take(int64_t size) {
    bytes += round_up(size, kBufferAlignment);
    return bytes - round_up(size, kBufferAlignment);
  }

  Slots take_slots(const ExpertSizes& sizes, int64_t count) {
    const int64_t size = count * sizes.features * sizes.element_bytes;
    const int64_t back = sizes.is_backward ? 1 : 0;
    return {take(size), take(count * 4), take(back * size), take(back * count * 4)};
  }
};

}  // namespace lockstep

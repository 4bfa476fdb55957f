// Two lives overlap if the other buffer is alive at this one's birth, or is born during its life.
// Each of the two cases is a few nodes of the tree, and the activations that a forward pass stacks
// up are a few stretches in each. So a buffer is not compared with every other.
#include "passes/memory/arena_space.h"

#include <algorithm>

#include "llvm/ADT/SmallVector.h"

namespace lockstep {
namespace {

using Stretches = std::map<int64_t, int64_t>;
using Nodes = llvm::SmallVector<int64_t, 64>;

Nodes nodes_above(int64_t leaf) {
  Nodes nodes;
  for (int64_t node = leaf; node > 0; node /= 2) {
    nodes.push_back(node);
  }
  return nodes;
}

// The fewest nodes that have exactly the leaves from `begin` up to `end`.
Nodes nodes_covering(int64_t begin, int64_t end) {
  Nodes nodes;
  for (; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) {
      nodes.push_back(begin++);
    }
    if (end % 2 == 1) {
      nodes.push_back(--end);
    }
  }
  return nodes;
}

void add(Stretches& stretches, int64_t begin, int64_t end) {
  auto next = stretches.upper_bound(begin);
  const auto own = next != stretches.begin() && std::prev(next)->second >= begin
                       ? std::prev(next)
                       : stretches.emplace_hint(next, begin, end);
  for (; next != stretches.end() && next->first <= end; next = stretches.erase(next)) {
    end = std::max(end, next->second);
  }
  own->second = std::max(own->second, end);
}

// The end of the last stretch that has one of the `bytes` from `offset`, or else `offset`.
int64_t skip(const Stretches& stretches, int64_t offset, int64_t bytes) {
  const auto next = stretches.lower_bound(offset + bytes);
  return next == stretches.begin() ? offset : std::max(offset, std::prev(next)->second);
}

}  // namespace

ArenaSpace::ArenaSpace(int64_t times, int64_t start)
    : times_(times), start_(start), living_(2 * times), born_(2 * times) {}

int64_t ArenaSpace::take(int64_t bytes, Lifetime life) {
  const Nodes at_birth = nodes_above(times_ + life.first);
  const Nodes in_life = nodes_covering(times_ + life.first, times_ + life.last + 1);
  int64_t offset = start_;
  for (int64_t tried = -1; tried != offset;) {
    tried = offset;
    for (const int64_t node : at_birth) {
      offset = skip(living_[node], offset, bytes);
    }
    for (const int64_t node : in_life) {
      offset = skip(born_[node], offset, bytes);
    }
  }
  for (const int64_t node : at_birth) {
    add(born_[node], offset, offset + bytes);
  }
  for (const int64_t node : in_life) {
    add(living_[node], offset, offset + bytes);
  }
  return offset;
}

}  // namespace lockstep

// Which bytes of an arena are taken at which times, for placing buffers one after another.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace lockstep {

// Both ends are included.
struct Lifetime {
  int64_t first = 0;
  int64_t last = 0;
};

class ArenaSpace {
 public:
  // Lifetimes lie below `times`, and offsets begin at `start`.
  ArenaSpace(int64_t times, int64_t start);

  // Takes `bytes` at the lowest offset that is free throughout `life`, and returns that offset.
  int64_t take(int64_t bytes, Lifetime life);

 private:
  // The ends of disjoint stretches of bytes, by their beginnings. Neighbours are joined.
  using Stretches = std::map<int64_t, int64_t>;

  const int64_t times_;
  const int64_t start_;
  // For each node of a binary tree over the times, where node 1 is the root and time t is the leaf
  // times_ + t: the bytes of the buffers that live through all of its times, and of those that are
  // born in one of them.
  std::vector<Stretches> living_;
  std::vector<Stretches> born_;
};

}  // namespace lockstep

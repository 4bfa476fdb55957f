// Runs a rowwise expression on strips: a few groups of one token, whose values stay in the
// first-level cache while each node in turn makes one vector loop over them.
#pragma once

#include "runtime/cpu/simd/primitives.h"
#include "runtime/cpu/strip_prefetcher.h"

namespace lockstep::cpu {

// The steps for one call, with a place in memory for the value of each.
class StripProgram {
 public:
  StripProgram(const RowwiseCall& call, int64_t shard_index);

  int64_t groups_per_strip() const { return groups_per_strip_; }

 private:
  friend class StripRunner;

  struct Step {
    rowwise::Node node;  // Its operands are steps.
    // One float stands for all of the strip.
    bool is_single = false;
    int64_t offset = 0;
  };

  int add(const rowwise::Node& node, bool is_single);
  int add_node(rowwise::Node node, bool varies_by_group);
  int spread(int step, int64_t width);
  void assign_places();
  int64_t wide_steps() const;

  const RowwiseCall& call_;
  const int64_t first_group_;  // Of this shard, among those of one device.
  const int64_t groups_per_strip_;
  std::vector<Step> steps_;
  std::vector<int> results_;
  int64_t floats_ = 0;
};

// One thread's memory for a program.
class StripRunner {
 public:
  StripRunner(const StripProgram& program, const Primitives& primitives, std::span<float> room);

  void run(const Strip& strip);
  // Of the last strip, with its groups side by side.
  const float* result(size_t index) const { return values_[program_.results_[index]]; }

 private:
  using Step = StripProgram::Step;

  const float* load(size_t input, const Strip& strip, float* place) const;
  void compute(const Step& step, const Strip& strip, float* place) const;
  void move(const Step& step, int64_t groups, float* place) const;

  const StripProgram& program_;
  const Primitives& primitives_;
  std::vector<float> larger_room_;
  float* room_;
  StripPrefetcher prefetcher_;
  std::vector<const float*> values_;
};

}  // namespace lockstep::cpu

// Writes the CUDA statements that find a node's value from the inputs.
//
// A kernel makes passes over a group. In a pass, a thread is at element `index`, which is
// `first + slot`. kTake and kPlace move no data: they ask for their operand at another position.
// For example, element `index` of take(x, start 4, step 2) is x at 2 × index + 4.
#pragma once

#include <map>
#include <string>

#include "runtime/cuda/rowwise/form.h"

namespace lockstep::cuda {

// Element (multiplier × index + offset) / divisor. Where that is no element, the value is
// arbitrary, and the kPlace that asked for it drops it.
struct Position {
  int64_t multiplier = 1;
  int64_t offset = 0;
  int64_t divisor = 1;

  bool is_fixed() const { return multiplier == 0; }

  auto operator<=>(const Position&) const = default;
};

// Where a group keeps the values of some nodes, in Arguments::kept.
struct KeptValues {
  std::map<int, int64_t> starts;  // By node.
  int64_t floats = 0;
};

class Statements {
 public:
  Statements(const rowwise::Expression& expression, const CallForm& form, const KeptValues& kept)
      : expression_(expression), form_(form), kept_(kept) {}

  // The name of a float that holds the node's element, once the statements so far have run.
  std::string value(int node, Position position = {});
  // The same for a node that is still to be kept.
  std::string computed(int node, Position position = {});
  // A reduction's value has this name from now on.
  void define(int node, const std::string& name);

  // What has been written since the last call. A later pass reuses only the scalars.
  struct Pass {
    std::string scalars;   // They are the same for the whole group.
    std::string packs;     // They load the thread's pack.
    std::string elements;  // They run for each slot.
  };
  Pass take_pass();

  // Moves that build on each other can ask for exponentially many positions. The statements are
  // then cut short, and useless.
  bool are_too_many() const { return are_too_many_; }

  // An `Elements` of prelude.cuh, for a tensor of the call or for a kept node.
  std::string tensor_elements(size_t tensor, rowwise::Op kind, int64_t width) const;
  std::string kept_elements(int node) const;
  bool is_aligned(size_t tensor, int64_t width) const;

 private:
  std::string loaded(int input, Position position);
  std::string placed(const rowwise::Node& node, Position position);
  std::string dropped(const rowwise::Node& node, Position position);
  std::string primitive(const rowwise::Node& node, Position position);
  std::string named(Position position, const std::string& formula);

  using Names = std::map<std::pair<int, Position>, std::string>;

  const rowwise::Expression& expression_;
  const CallForm& form_;
  const KeptValues& kept_;
  Names scalars_;
  Names elements_;
  Pass pass_;
  int64_t count_ = 0;
  bool are_too_many_ = false;
};

// Arguments::site.
int64_t first_site(const rowwise::Expression& expression);

}  // namespace lockstep::cuda

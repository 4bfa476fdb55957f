#include "runtime/cpu/strip_program.h"

#include <algorithm>
#include <map>

#include "common/numerics.h"
#include "runtime/rowwise/scalar_functions.h"

namespace lockstep::cpu {
namespace {

using rowwise::Node;
using rowwise::Op;

// Long enough to pay for a step's call, and short enough for a few values to stay in the cache.
constexpr int64_t kStripFloats = 768;
constexpr int64_t kLineFloats = 16;
constexpr float kMinusZero = -0.F;

int64_t groups_in_a_strip(const RowwiseCall& call) {
  const int64_t most = std::max<int64_t>(kStripFloats / call.expression.widest(), 1);
  return std::min(most, call.groups);
}

}  // namespace

StripProgram::StripProgram(const RowwiseCall& call, int64_t shard_index)
    : call_(call),
      first_group_(shard_index * call.groups),
      groups_per_strip_(groups_in_a_strip(call)) {
  std::vector<int> step_of;
  std::vector<bool> varies_by_group;
  for (Node node : call.expression.nodes) {
    bool varies = rowwise::is_grouped(node.op) || node.op == Op::kDropout;
    for (int& operand : std::span(node.operands).first(node.used().size())) {
      varies |= varies_by_group[operand];
      operand = step_of[operand];
    }
    varies_by_group.push_back(varies);
    step_of.push_back(add_node(node, varies && groups_per_strip_ > 1));
  }
  for (const int result : call.expression.results) {
    results_.push_back(spread(step_of[result], call.expression.nodes[result].width));
  }
  assign_places();
}

int64_t StripProgram::wide_steps() const {
  return std::ranges::count_if(
      steps_, [](const Step& step) { return !step.is_single && !step.node.used().empty(); });
}

int StripProgram::add(const Node& node, bool is_single) {
  steps_.push_back({node, is_single});
  return static_cast<int>(steps_.size()) - 1;
}

int StripProgram::add_node(Node node, bool varies_by_group) {
  const bool is_single = node.width == 1 && !varies_by_group;
  if (is_single || node.used().empty() || node.op == Op::kExpand) {
    return add(node, is_single);
  }
  if (!rowwise::is_primitive(node.op)) {
    node.operands[0] = spread(node.operands[0], steps_[node.operands[0]].node.width);
    return add(node, false);
  }
  // Only the binary loops can repeat a single float.
  for (int& operand : std::span(node.operands).first(node.used().size())) {
    if (node.op == Op::kSelect || !steps_[operand].is_single) {
      operand = spread(operand, node.width);
    }
  }
  return add(node, false);
}

// A step that has `width` floats for each group.
int StripProgram::spread(int step, int64_t width) {
  const bool has_them =
      steps_[step].is_single ? width * groups_per_strip_ == 1 : steps_[step].node.width == width;
  return has_them ? step : add({Op::kExpand, width, {step}}, false);
}

// A value's place is free again after its last use. Numbers are written once, and keep theirs.
void StripProgram::assign_places() {
  std::vector<size_t> last_use(steps_.size(), steps_.size());
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (const int operand : steps_[index].node.used()) {
      last_use[operand] = index;
    }
  }
  for (const int result : results_) {
    last_use[result] = steps_.size();
  }
  const auto size_of = [&](const Step& step) {
    return step.is_single ? 1 : round_up(step.node.width * groups_per_strip_, kLineFloats);
  };
  std::multimap<int64_t, int64_t> free_by_size;
  for (size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    if (const auto free = free_by_size.find(size_of(step)); free != free_by_size.end()) {
      step.offset = free->second;
      free_by_size.erase(free);
    } else {
      step.offset = step.is_single ? floats_ : round_up(floats_, kLineFloats);
      floats_ = step.offset + size_of(step);
    }
    for (const int operand : step.node.used()) {
      if (last_use[operand] == index && !steps_[operand].is_single) {
        free_by_size.emplace(size_of(steps_[operand]), steps_[operand].offset);
        last_use[operand] = 0;
      }
    }
  }
}

StripRunner::StripRunner(const StripProgram& program, const Primitives& primitives,
                         std::span<float> room)
    : program_(program),
      primitives_(primitives),
      larger_room_(program.floats_ > std::ssize(room) ? program.floats_ : 0),
      room_(larger_room_.empty() ? room.data() : larger_room_.data()),
      prefetcher_(program.call_, program.wide_steps()) {
  for (const Step& step : program.steps_) {
    values_.push_back(room_ + step.offset);
    if (step.node.op == Op::kNumber) {
      room_[step.offset] = static_cast<float>(step.node.number());
    }
  }
}

void StripRunner::run(const Strip& strip) {
  prefetcher_.aim_after(strip);
  for (size_t index = 0; index < values_.size(); ++index) {
    const Step& step = program_.steps_[index];
    if (rowwise::is_input(step.node.op)) {
      values_[index] = load(index, strip, room_ + step.offset);
    } else if (step.node.op != Op::kNumber) {
      compute(step, strip, room_ + step.offset);
      if (!step.is_single) {
        prefetcher_.advance();
      }
    }
  }
}

// Float32 is used where it lies.
const float* StripRunner::load(size_t input, const Strip& strip, float* place) const {
  const Node& node = program_.steps_[input].node;
  const TensorView& view = program_.call_.inputs[input];
  if (node.op == Op::kNoise) {
    return nullptr;
  }
  const bool is_grouped = rowwise::is_grouped(node.op);
  const int64_t per_token = node.width * (is_grouped ? program_.call_.groups : 1);
  const int64_t offset = (rowwise::is_weight(node.op) ? 0 : strip.token * per_token) +
                         (is_grouped ? strip.first_group * node.width : 0);
  const int64_t copies = is_grouped || node.width == 1 ? 1 : strip.groups;
  if (view.type == ElementType::kFloat32 && copies == 1) {
    return view.as<float>() + offset;
  }
  const int64_t count = node.width * (is_grouped ? strip.groups : 1);
  primitives_.widen(view.type, view.element(offset), count, place);
  if (copies > 1) {
    primitives_.copy_groups({copies - 1, count, {0}, {count}}, place, place + count);
  }
  return place;
}

void StripRunner::compute(const Step& step, const Strip& strip, float* place) const {
  const Node& node = step.node;
  const int64_t groups = step.is_single ? 1 : strip.groups;
  const auto [first, second, third] = node.operands;
  if (rowwise::is_primitive(node.op)) {
    StripOperands operands = {{values_[first], values_[second], values_[third]},
                              groups * node.width};
    if (program_.steps_[first].is_single || program_.steps_[second].is_single) {
      operands.repeated = program_.steps_[first].is_single ? 0 : 1;
    }
    primitives_.map_strip(node.op, operands, place);
  } else if (rowwise::is_reduction(node.op)) {
    primitives_.reduce_groups(node.op, values_[first], groups, program_.steps_[first].node.width,
                              place);
  } else if (node.op == Op::kDropout) {
    const uint32_t noise = program_.call_.inputs[second].as<uint32_t>()[strip.token];
    const uint32_t seed = rowwise::dropout_seed(noise, static_cast<uint32_t>(node.start), 0);
    const int64_t first_index = (program_.first_group_ + strip.first_group) * node.width;
    primitives_.drop(values_[first], groups * node.width, seed, static_cast<uint32_t>(first_index),
                     node.number(), place);
  } else {
    move(step, groups, place);
  }
}

void StripRunner::move(const Step& step, int64_t groups, float* place) const {
  const Node& node = step.node;
  const Step& source = program_.steps_[node.operands.front()];
  const float* values = values_[node.operands.front()];
  const int64_t source_width = source.node.width;
  if (node.op == Op::kTake) {
    primitives_.copy_groups({groups, node.width, {source_width, node.step}, {node.width}},
                            values + node.start, place);
  } else if (node.op == Op::kPlace) {
    primitives_.fill_groups(&kMinusZero, 1, groups * node.width, place);
    primitives_.copy_groups({groups, source_width, {source_width}, {node.width, node.step}}, values,
                            place + node.start);
  } else if (source.is_single) {
    primitives_.fill_groups(values, 1, groups * node.width, place);
  } else {
    primitives_.fill_groups(values, groups, node.width, place);
  }
}

}  // namespace lockstep::cpu

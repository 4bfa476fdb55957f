#include "runtime/cuda/rowwise/statements.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "runtime/cuda/rowwise/arguments.h"
#include "runtime/rowwise/scalar_functions.h"

namespace lockstep::cuda {
namespace {

using rowwise::Node;
using rowwise::Op;
using enum rowwise::Op;

constexpr Position kOnlyElement = {0, 0, 1};

int64_t most_statements(const rowwise::Expression& expression) {
  return 512 + 4 * std::ssize(expression.nodes);
}

// One more move of a position within these bounds cannot overflow.
bool is_moderate(Position position) {
  constexpr int64_t kMostFactor = int64_t{1} << 24;
  constexpr int64_t kMostOffset = int64_t{1} << 44;
  return std::max(position.multiplier, position.divisor) <= kMostFactor &&
         std::abs(position.offset) <= kMostOffset;
}

Position in_lowest_terms(Position position) {
  const auto [multiplier, offset, divisor] = position;
  const int64_t common = std::gcd(std::gcd(multiplier, offset), divisor);
  return {multiplier / common, offset / common, divisor / common};
}

// start + position × step
Position taken_from(const Node& take, Position position) {
  const int64_t step = take.width == 1 ? 1 : take.step;
  return in_lowest_terms({position.multiplier * step,
                          position.offset * step + take.start * position.divisor,
                          position.divisor});
}

// (position - start) / step
Position placed_from(const Node& place, int64_t operand_width, Position position) {
  const int64_t step = operand_width == 1 ? 1 : place.step;
  return in_lowest_terms({position.multiplier, position.offset - place.start * position.divisor,
                          position.divisor * step});
}

// In 32 bits where they are sure to do.
std::string numerator_of(Position position) {
  if (position.is_fixed()) {
    return absl::StrCat(position.offset);
  }
  const int64_t largest = position.multiplier * 2 * rowwise::kMostWidth + std::abs(position.offset);
  return absl::StrCat(position.multiplier, largest > INT32_MAX ? "LL" : "", " * index + ",
                      position.offset);
}

std::string index_of(Position position) {
  return position.divisor == 1
             ? numerator_of(position)
             : absl::StrCat("(", numerator_of(position), ") / ", position.divisor);
}

std::string literal(float value) {
  return absl::StrFormat("float_of(0x%08xU)", rowwise::bits_of(value));
}

const char* name_of(ElementType type) {
  if (type == ElementType::kBfloat16) {
    return "Bfloat16";
  }
  return type == ElementType::kFloat16 ? "Float16" : "Float32";
}

const char* groups_before(Op kind) {
  if (is_weight(kind)) {
    return kind == kWeight ? "group.in_token" : "0";
  }
  return kind == kToken ? "group.in_launch" : "group.token";
}

}  // namespace

std::string Statements::value(int node, Position position) {
  position = expression_.nodes[node].width == 1 ? kOnlyElement : position;
  are_too_many_ |= !is_moderate(position) || count_ > most_statements(expression_);
  if (are_too_many_) {
    return "";
  }
  std::string& name = (position.is_fixed() ? scalars_ : elements_)[{node, position}];
  if (name.empty()) {
    name =
        kept_.starts.contains(node)
            ? named(position, absl::StrCat(kept_elements(node), ".load(", index_of(position), ")"))
            : computed(node, position);
  }
  return name;
}

std::string Statements::computed(int node, Position position) {
  const Node& own = expression_.nodes[node];
  if (is_input(own.op)) {
    return loaded(node, position);
  }
  switch (own.op) {
    case kNumber:
      return literal(static_cast<float>(own.number()));
    case kExpand:
      return value(own.operands[0], position);
    case kTake:
      return value(own.operands[0], taken_from(own, position));
    case kPlace:
      return placed(own, position);
    case kDropout:
      return dropped(own, position);
    default:
      return primitive(own, position);
  }
}

void Statements::define(int node, const std::string& name) {
  scalars_[{node, kOnlyElement}] = name;
}

Statements::Pass Statements::take_pass() {
  elements_.clear();
  return std::exchange(pass_, {});
}

std::string Statements::tensor_elements(size_t tensor, Op kind, int64_t width) const {
  return absl::StrFormat("Elements<%s, %d>(arguments.tensors[%d], %s)",
                         name_of(form_.tensors[tensor].type), width, tensor, groups_before(kind));
}

std::string Statements::kept_elements(int node) const {
  return absl::StrFormat("Elements<Float32, %d>(arguments.kept + group.in_launch * %d + %d, 0)",
                         expression_.nodes[node].width, kept_.floats, kept_.starts.at(node));
}

bool Statements::is_aligned(size_t tensor, int64_t width) const {
  return form_.tensors[tensor].is_aligned && width % generated::kPackSize == 0;
}

std::string Statements::loaded(int input, Position position) {
  const Node& node = expression_.nodes[input];
  const std::string elements = tensor_elements(input, node.op, node.width);
  const bool is_whole_pack = position.multiplier == 1 && position.divisor == 1 &&
                             position.offset % generated::kPackSize == 0 &&
                             std::abs(position.offset) < rowwise::kMostWidth;
  if (!is_whole_pack || !is_aligned(input, node.width)) {
    return named(position, absl::StrCat(elements, ".load(", index_of(position), ")"));
  }
  const std::string name = absl::StrCat("pack", count_++);
  absl::StrAppend(&pass_.packs, "const Pack ", name, " = ", elements, ".load_aligned(first + ",
                  position.offset, ");\n");
  return name + ".at[slot]";
}

std::string Statements::placed(const Node& node, Position position) {
  const int64_t width = expression_.nodes[node.operands[0]].width;
  const Position source = placed_from(node, width, position);
  if (source.is_fixed()) {
    const bool is_hit = source.divisor == 1 && source.offset >= 0 && source.offset < width;
    return is_hit ? value(node.operands[0], source) : literal(-0.F);
  }
  return named(position, absl::StrFormat("is_index(%s, %d, %d) ? %s : -0.F", numerator_of(source),
                                         source.divisor, width, value(node.operands[0], source)));
}

std::string Statements::dropped(const Node& node, Position position) {
  const std::string seed = absl::StrFormat(
      "dropout_seed(static_cast<const unsigned*>(arguments.tensors[%d])[group.token], "
      "arguments.site + %dU, 0)",
      node.operands[1], static_cast<uint32_t>(node.start - first_site(expression_)));
  const std::string index =
      absl::StrFormat("static_cast<unsigned>((arguments.first_group + group.in_token) * %d + %s)",
                      node.width, index_of(position));
  return named(position, absl::StrFormat("%s * dropout_factor(%s, %s, %dU, %s)",
                                         value(node.operands[0], position), seed, index,
                                         rowwise::dropout_threshold(node.number()),
                                         literal(rowwise::dropout_gain(node.number()))));
}

std::string Statements::primitive(const Node& node, Position position) {
  std::vector<std::string> operands;
  for (const int operand : node.used()) {
    operands.push_back(value(operand, position));
  }
  return named(position, absl::StrCat(std::string(rowwise::name_of(node.op)), "_of(",
                                      absl::StrJoin(operands, ", "), ")"));
}

std::string Statements::named(Position position, const std::string& formula) {
  std::string name = absl::StrCat("value", count_++);
  absl::StrAppend(position.is_fixed() ? &pass_.scalars : &pass_.elements, "const float ", name,
                  " = ", formula, ";\n");
  return name;
}

int64_t first_site(const rowwise::Expression& expression) {
  const auto found = std::ranges::find(expression.nodes, kDropout, &Node::op);
  return found != expression.nodes.end() ? found->start : 0;
}

}  // namespace lockstep::cuda

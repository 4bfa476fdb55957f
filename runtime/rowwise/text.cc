#include "runtime/rowwise/text.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "runtime/rowwise/builder.h"

namespace lockstep::rowwise {
namespace {

constexpr std::string_view kVersion = "v1:";
// A bound on the work of refusing a text.
constexpr size_t kMostCharacters = 128 * kMostNodes;

// a to z, then aa, ab and so on.
std::string label_of(int index) {
  const auto last = static_cast<char>('a' + index % 26);
  return (index < 26 ? "" : label_of(index / 26 - 1)) + last;
}

// The shortest text that reads back to the same bits.
template <typename Number>
std::string shortest(Number number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

std::vector<int64_t Node::*> whole_settings_of(Op op) {
  if (op == Op::kTake || op == Op::kPlace) {
    return {&Node::start, &Node::step, &Node::width};
  }
  if (op == Op::kDropout) {
    return {&Node::start};
  }
  if (op == Op::kExpand || (is_input(op) && op != Op::kNoise)) {
    return {&Node::width};
  }
  return {};
}

bool has_number(Op op) { return op == Op::kNumber || op == Op::kDropout; }

std::optional<Op> op_named(std::string_view name) {
  for (int index = 0; index < kOpCount; ++index) {
    if (name_of(static_cast<Op>(index)) == name) {
      return static_cast<Op>(index);
    }
  }
  return std::nullopt;
}

class Reader {
 public:
  using Words = std::span<const absl::string_view>;

  // LABEL = OP OPERAND... SETTING...
  bool read_statement(Words words) {
    const std::optional<Op> op =
        words.size() >= 3 && words[1] == "=" ? op_named(std::string(words[2])) : std::nullopt;
    const std::optional<Node> node = op ? read_node(*op, words.subspan(3)) : std::nullopt;
    if (!node || node->width < 1 || node->width > kMostWidth ||
        !(is_input(*op) || builder_.fits(*node))) {
      return false;
    }
    inputs_ += is_input(*op) ? 1 : 0;
    const Value value = is_input(*op) ? builder_.input(*op, node->width) : builder_.add(*node);
    return values_.try_emplace(words.front(), value).second;
  }

  absl::StatusOr<Expression> read_return(Words words) {
    std::vector<Value> results;
    for (const absl::string_view label : words.subspan(std::min<size_t>(words.size(), 1))) {
      const auto found = values_.find(label);
      if (found == values_.end() || found->second.node().op == Op::kNoise) {
        return refusal("returns `", label, "`, which is not one of its values");
      }
      results.push_back(found->second);
    }
    if (results.empty() || words.front() != "return") {
      return refusal("must end with `return` and its results");
    }
    Built built = builder_.finish(results);
    if (built.inputs.size() != inputs_) {
      return refusal("has an input that no result needs");
    }
    if (!built.expression.is_within_limits()) {
      return refusal("is past the limits of ", kMostNodes, " nodes, ", kMostTensors,
                     " tensors and ", kMostFloats, " floats in a group");
    }
    return std::move(built.expression);
  }

 private:
  std::optional<Node> read_node(Op op, Words words) const {
    const std::vector<int64_t Node::*> settings = whole_settings_of(op);
    if (words.size() != operand_count(op) + settings.size() + (has_number(op) ? 1 : 0)) {
      return std::nullopt;
    }
    Node node = {op};
    auto word = words.begin();
    for (int& operand : std::span(node.operands).first(operand_count(op))) {
      const auto found = values_.find(*word++);
      if (found == values_.end()) {
        return std::nullopt;
      }
      operand = found->second.index;
    }
    for (const auto setting : settings) {
      if (!absl::SimpleAtoi(*word++, &(node.*setting))) {
        return std::nullopt;
      }
    }
    // A float's shortest text is only sure to read back as a float.
    float single = 0;
    double number = 0;
    if (has_number(op) && !(absl::SimpleAtof(*word, &single) && absl::SimpleAtod(*word, &number))) {
      return std::nullopt;
    }
    node.number_bits = std::bit_cast<uint64_t>(op == Op::kNumber ? double{single} : number);
    return node;
  }

  Builder builder_;
  std::map<absl::string_view, Value> values_;
  size_t inputs_ = 0;
};

}  // namespace

std::string to_text(const Expression& expression) {
  std::string text(kVersion);
  for (int index = 0; index < std::ssize(expression.nodes); ++index) {
    const Node& node = expression.nodes[index];
    absl::StrAppend(&text, " ", label_of(index), " = ", std::string(name_of(node.op)));
    for (const int operand : node.used()) {
      absl::StrAppend(&text, " ", label_of(operand));
    }
    for (const auto setting : whole_settings_of(node.op)) {
      absl::StrAppend(&text, " ", node.*setting);
    }
    if (has_number(node.op)) {
      absl::StrAppend(&text, " ",
                      node.op == Op::kNumber ? shortest(static_cast<float>(node.number()))
                                             : shortest(node.number()));
    }
    text += ";";
  }
  text += " return";
  for (const int result : expression.results) {
    absl::StrAppend(&text, " ", label_of(result));
  }
  return text;
}

absl::StatusOr<Expression> from_text(std::string_view text) {
  if (!text.starts_with(kVersion)) {
    return refusal("does not start with `", std::string(kVersion),
                   "`, the only version that this release reads");
  }
  if (text.size() > kMostCharacters || std::ranges::count(text, ';') > kMostNodes) {
    return refusal("is past the limit of ", kMostNodes, " nodes");
  }
  text.remove_prefix(kVersion.size());
  const std::vector<absl::string_view> statements =
      absl::StrSplit(absl::string_view(text.data(), text.size()), ';');
  const auto words_of = [](absl::string_view statement) -> std::vector<absl::string_view> {
    return absl::StrSplit(statement, ' ', absl::SkipEmpty());
  };
  Reader reader;
  for (const absl::string_view statement : std::span(statements).first(statements.size() - 1)) {
    if (!reader.read_statement(words_of(statement))) {
      return refusal("has the statement `", absl::StrJoin(words_of(statement), " "),
                     "`, whose op, operands or settings do not fit");
    }
  }
  return reader.read_return(words_of(statements.back()));
}

}  // namespace lockstep::rowwise

#include "runtime/plan/verifier/groups.h"

#include <numeric>

#include "runtime/device/rowwise_call.h"

namespace lockstep::verifier {
namespace {

using rowwise::Op;

// Of one token, unless the tensor is a weight.
int64_t elements_of(const plan::Buffer& buffer, Op kind) {
  return std::reduce(buffer.shape().begin() + (rowwise::is_weight(kind) ? 0 : 2),
                     buffer.shape().end(), int64_t{1}, std::multiplies<>());
}

std::string fault_of_width(const plan::Buffer& buffer, Op kind, int64_t width, int64_t groups) {
  const int64_t count = rowwise::is_grouped(kind) ? groups : 1;
  const int64_t elements = elements_of(buffer, kind);
  if (elements % width == 0 && elements / width == count) {
    return "";
  }
  return absl::StrCat("has ", describe(buffer), " where its expression needs ", count,
                      " group(s) of ", width);
}

}  // namespace

std::string fault_of_groups(const plan::Instruction& instruction,
                            const rowwise::Expression& expression) {
  const std::span<const rowwise::Node> inputs = expression.inputs();
  const bool adds_to_a_weight = instruction.op() == kRowwiseWeightGrad;
  if (adds_to_a_weight &&
      (inputs.empty() || inputs.back().op != Op::kToken || expression.results.size() != 1)) {
    return "needs an expression with one result, whose last input is a `token`";
  }
  const plan::Buffer& tokens = adds_to_a_weight
                                   ? instruction.inputs(static_cast<int>(inputs.size()) - 1)
                                   : instruction.outputs(0);
  const int64_t groups =
      std::max<int64_t>(elements_of(tokens, Op::kToken) /
                            (adds_to_a_weight ? inputs.back().width : expression.result_width(0)),
                        1);
  std::string fault;
  for (int index = 0; index < std::ssize(inputs) && fault.empty(); ++index) {
    fault =
        fault_of_width(instruction.inputs(index), inputs[index].op, inputs[index].width, groups);
  }
  for (int index = 0; index < std::ssize(expression.results) && fault.empty(); ++index) {
    const plan::Buffer& output = instruction.outputs(index);
    const int64_t width = expression.result_width(index);
    const bool is_shared = adds_to_a_weight && elements_of(output, Op::kWeight) == width;
    fault = is_shared ? ""
                      : fault_of_width(output, adds_to_a_weight ? Op::kWeight : Op::kToken, width,
                                       groups);
  }
  return fault;
}

}  // namespace lockstep::verifier

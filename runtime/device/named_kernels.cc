// Each is what the front end and autodiff make of the same function, so the two give the same bits.
#include "runtime/device/named_kernels.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"

#include "runtime/device/rowwise_call.h"
#include "runtime/rowwise/derivative.h"
#include "runtime/rowwise/formulas.h"

namespace lockstep {
namespace {

using rowwise::Op;
using rowwise::Value;
using Values = std::vector<Value>;
using enum rowwise::Op;

// A formula asks for its call's inputs in their order.
struct Operands {
  const KernelCall& call;
  rowwise::Builder builder;

  Value next(Op kind = kToken, int64_t width = 1) { return builder.input(kind, width); }
  // As one group.
  Value whole(Op kind = kToken) { return next(kind, call.inputs.front().width()); }
  Value stored(Value value) const { return rounded(value, call.outputs.front().type); }
};

using Formula = std::function<Values(Operands&)>;

Formula unary(Value (*function)(Value)) {
  return [function](Operands& operands) { return Values{function(operands.next())}; };
}

Formula unary_gradient(Value (*function)(Value)) {
  return [function](Operands& operands) {
    const Value x = operands.next();
    return Values{*derivative(function(x), operands.next(), x)};
  };
}

Formula binary(Op op, Op right_kind = kToken) {
  return [op, right_kind](Operands& operands) {
    return Values{rowwise::apply(op, {operands.next(), operands.next(right_kind)})};
  };
}

Values swiglu(Operands& operands) {
  const Value gate = operands.next();
  return {operands.stored(rowwise::silu(gate)) * operands.next()};
}

Values swiglu_grad(Operands& operands) {
  const Value gate = operands.next();
  const Value up = operands.next();
  const Value gradient = operands.next();
  const Value activated = rowwise::silu(gate);
  return {*derivative(activated, operands.stored(gradient * up), gate),
          gradient * operands.stored(activated)};
}

Values dropout(Operands& operands) {
  const Value x = operands.next();
  return {rowwise::dropout(x, operands.next(kNoise), operands.call.integer("site"),
                           operands.call.number("probability"))};
}

Value normed(Operands& operands, Value x) {
  return rowwise::rms_norm(x, operands.whole(kWeight), operands.call.number("epsilon"));
}

Values add_rms_norm(Operands& operands) {
  const Value left = operands.whole();
  const Value sum = left + operands.whole();
  return {sum, normed(operands, operands.stored(sum))};
}

Values rms_norm_input_grad(Operands& operands) {
  const Value x = operands.whole();
  const Value result = normed(operands, x);
  return {*derivative(result, operands.whole(), x)};
}

Values rms_norm_weight_grad(Operands& operands) {
  const Value x = operands.whole();
  const Value gradient = operands.whole();
  // The call lacks the weight, on which its gradient does not depend.
  const Value weight = operands.builder.input(kWeight, x.width());
  return {
      *derivative(rowwise::rms_norm(x, weight, operands.call.number("epsilon")), gradient, weight)};
}

Values rotary(Operands& operands) {
  const KernelCall& call = operands.call;
  const bool is_interleaved = call.has("interleaved_head");
  const int64_t angle_count = call.inputs[1].width();
  const Value given =
      operands.next(kToken, is_interleaved ? call.integer("interleaved_head") : angle_count);
  const Value angles = operands.next(kSharedToken, angle_count);
  const Value turned = rowwise::rotary(given, angles, is_interleaved);
  // Turning is linear, so its gradient does not depend on where it is taken.
  return {call.integer("inverse") != 0 ? *derivative(turned, given, given) : turned};
}

const std::map<std::string, Formula>& formulas() {
  static const std::map<std::string, Formula> kAll = {
      {"constant",
       [](Operands& operands) {
         return Values{operands.builder.number(operands.call.number("value"))};
       }},
      {"broadcast", [](Operands& operands) { return Values{operands.next(kSharedWeight)}; }},
      {"add", binary(kAdd)},
      {"subtract", binary(kSubtract)},
      {"multiply", binary(kMultiply)},
      {"divide", binary(kDivide)},
      {"greater", binary(kGreater)},
      {"exp", unary([](Value x) { return rowwise::apply(kExp, {x}); })},
      {"log_complement", unary(rowwise::log_complement)},
      {"log_sigmoid", unary(rowwise::log_sigmoid)},
      {"log_sigmoid_grad", unary_gradient(rowwise::log_sigmoid)},
      {"silu", unary(rowwise::silu)},
      {"silu_grad", unary_gradient(rowwise::silu)},
      {"gelu", unary(rowwise::gelu)},
      {"gelu_grad", unary_gradient(rowwise::gelu)},
      {"swiglu", swiglu},
      {"swiglu_grad", swiglu_grad},
      {"add_bias", binary(kAdd, kWeight)},
      {"bias_grad", unary([](Value gradient) { return gradient; })},
      {"dropout", dropout},
      {"center", [](Operands& operands) { return Values{rowwise::center(operands.whole())}; }},
      {"rms_norm", [](Operands& operands) { return Values{normed(operands, operands.whole())}; }},
      {"add_rms_norm", add_rms_norm},
      {"rms_norm_input_grad", rms_norm_input_grad},
      {"rms_norm_weight_grad", rms_norm_weight_grad},
      {"rotary", rotary}};
  return kAll;
}

// All that a formula reads of its call.
std::string key_of(const KernelCall& call) {
  std::string key = absl::StrCat(call.kernel, " ", static_cast<int>(call.outputs.front().type));
  for (const TensorView& input : call.inputs) {
    absl::StrAppend(&key, " ", input.width());
  }
  for (const char* name :
       {"value", "epsilon", "site", "probability", "inverse", "interleaved_head"}) {
    absl::StrAppend(&key, ",",
                    call.has(name) ? absl::StrCat(std::bit_cast<uint64_t>(call.number(name))) : "");
  }
  return key;
}

// The elementwise kernels also take tensors without rows and tokens.
void give_tokens(TensorView& view) {
  if (view.shape.size() < 2) {
    view.shape = {1, 1, view.elements()};
  }
}

}  // namespace

bool NamedKernels::has(const std::string& kernel) { return formulas().contains(kernel); }

void NamedKernels::spell_out(KernelCall& call) {
  if (!has(call.kernel)) {
    return;
  }
  std::shared_ptr<const rowwise::Expression>& expression = known_[key_of(call)];
  if (expression == nullptr) {
    Operands operands = {call};
    expression = std::make_shared<rowwise::Expression>(
        operands.builder.finish(formulas().at(call.kernel)(operands)).expression);
  }
  for (size_t index = 0; index < expression->inputs().size(); ++index) {
    if (expression->nodes[index].op == kToken) {
      give_tokens(call.inputs[index]);
    }
  }
  const bool adds_to_weight = call.kernel == "bias_grad" || call.kernel == "rms_norm_weight_grad";
  if (!adds_to_weight) {
    std::ranges::for_each(call.outputs, give_tokens);
  }
  call.kernel = adds_to_weight ? kRowwiseWeightGrad : kRowwise;
  call.expression = expression;
}

}  // namespace lockstep

// What the kernels of a mixture of experts share on every device.
//
// A stack has a whole matrix in each row. The grouped kernels are `linears`, `linear_input_grad`
// and `linear_weight_grad` with other matrices for each of the call's groups: the one that the
// group names, and for further siblings those after it. Only runtime/experts calls them.
#pragma once

#include <vector>

#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"
#include "runtime/device/operand.h"

namespace lockstep {

// Its inputs are the tokens and the stack.
inline constexpr char kGroupedLinear[] = "grouped_linear";
// Its inputs are the siblings' gradients and the stack.
inline constexpr char kGroupedInputGrad[] = "grouped_input_grad";
// Each group is one contribution. Those to one matrix are neighbours.
inline constexpr char kGroupedWeightGrad[] = "grouped_weight_grad";
// Adds up each token's slots. Its inputs are the slots, each choice's place among them or -1, and
// the choices. The experts from `first_expert` on fall into `grains` of `grain_size`: a grain adds
// in the experts' order, and the fixed tree adds the grains.
inline constexpr char kCombineSlots[] = "combine_slots";

inline Operand matrix_of(const TensorView& stack, int64_t matrix, int64_t columns) {
  return {stack.element(matrix * stack.shape[1]), stack.type, columns};
}

inline Operand tokens_of(const TensorView& tokens, const TokenGroup& group) {
  return token_rows(tokens, 0).from(group.first, 0);
}

struct GroupedProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  absl::InlinedVector<ProductTerm, 2> terms;
  Operand result;
};

inline std::vector<GroupedProduct> forward_products(const KernelCall& call) {
  const TensorView& input = call.inputs[0];
  std::vector<GroupedProduct> products;
  for (const TokenGroup& group : call.groups) {
    for (int64_t matrix = group.matrix; const TensorView& result : call.outputs) {
      const Operand weight = matrix_of(call.inputs[1], matrix++, input.width());
      products.push_back({group.count,
                          result.width(),
                          {{tokens_of(input, group), weight.transposed(), input.width()}},
                          tokens_of(result, group)});
    }
  }
  return products;
}

inline std::vector<GroupedProduct> input_gradient_products(const KernelCall& call) {
  const TensorView& result = call.outputs[0];
  std::vector<GroupedProduct> products;
  for (const TokenGroup& group : call.groups) {
    products.push_back({group.count, result.width(), {}, tokens_of(result, group)});
    for (int64_t sibling = 0; sibling + 1 < std::ssize(call.inputs); ++sibling) {
      const TensorView& gradient = call.inputs[sibling];
      products.back().terms.push_back(
          {tokens_of(gradient, group),
           matrix_of(call.inputs.back(), group.matrix + sibling, result.width()),
           gradient.width()});
    }
  }
  return products;
}

// A product for each matrix, with a term for each contribution.
inline std::vector<GroupedProduct> weight_gradient_products(const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  const TensorView& input = call.inputs[1];
  std::vector<GroupedProduct> products;
  for (const TokenGroup& group : call.groups) {
    const Operand sum = matrix_of(call.outputs[0], group.matrix, input.width());
    if (products.empty() || products.back().result.data != sum.data) {
      products.push_back({gradient.width(), input.width(), {}, sum});
    }
    products.back().terms.push_back(
        {tokens_of(gradient, group).transposed(), tokens_of(input, group), group.count});
  }
  return products;
}

// Marks the `count` largest scores, of which the lower index wins a tie, and lists them by index.
// Scores that are not numbers still give that many different choices.
LOCKSTEP_EVERYWHERE inline void choose_largest(const float* scores, int size, int count,
                                               float* mask, int32_t* choices) {
  for (int index = 0; index < size; ++index) {
    mask[index] = 0;
  }
  for (int choice = 0; choice < count; ++choice) {
    int best = -1;
    for (int index = 0; index < size; ++index) {
      best = mask[index] == 0 && (best < 0 || scores[index] > scores[best]) ? index : best;
    }
    mask[best] = 1;
  }
  for (int index = 0; index < size; ++index) {
    if (mask[index] != 0) {
      *choices++ = index;
    }
  }
}

// For one feature of a row, if `token` is the first of its example.
LOCKSTEP_EVERYWHERE inline void sum_example(const float* input, int64_t stride, const int32_t* ends,
                                            int64_t token, float* result) {
  if (token > 0 && ends[token - 1] != token) {
    return;
  }
  double sum = 0;
  for (int64_t other = token; other < ends[token]; ++other) {
    sum += input[other * stride];
  }
  for (int64_t other = token; other < ends[token]; ++other) {
    result[other * stride] = static_cast<float>(sum);
  }
}

}  // namespace lockstep

// Every device must give the very bits of the plain evaluation.
#include <cmath>

#include <gtest/gtest.h>

#include "common/numerics.h"
#include "runtime/rowwise/text.h"
#include "test/runtime/rowwise/plain_evaluation.h"
#include "test/runtime/rowwise/random_expression.h"

namespace lockstep::testing {
namespace {

using rowwise::Expression;

constexpr std::array kTypes = {ElementType::kFloat32, ElementType::kBfloat16,
                               ElementType::kFloat16};

// Some fill several strips, and the last in part.
int64_t groups_for(const Expression& expression, int seed) {
  const std::array<int64_t, 5> choices = {1, 1, 3, 8, 1 + 1700 / expression.widest()};
  return choices[seed % choices.size()];
}

Tensors as_floats(Tensors tensors) {
  for (HostTensor& tensor : tensors) {
    tensor = tensor.type == ElementType::kInt32 ? tensor : converted(tensor, ElementType::kFloat32);
  }
  return tensors;
}

HostTensor plain_result(const Expression& expression, const Tensors& inputs, int64_t groups,
                        int64_t shard, size_t result = 0) {
  const Tensors floats = as_floats(inputs);
  const HostTensor expected = blank_results(expression, groups)[result];
  for (int64_t row = 0; row < expected.shape[0]; ++row) {
    for (int64_t token = 0; token < expected.live[row]; ++token) {
      for (int64_t index = 0; index < groups; ++index) {
        Group<float> group = group_of(expression, floats, row, token, index);
        group.index += shard * groups;
        std::ranges::copy(evaluate(expression, group, result),
                          &expected.at(row, token, index * expression.result_width(result)));
      }
    }
  }
  return expected;
}

void expect_plain_bits(const Expression& expression, int64_t groups, ElementType type) {
  const int64_t shard = groups % 2;
  const Tensors inputs = random_inputs(expression, groups, type);
  const Tensors results =
      run_expression(expression, inputs, blank_results(expression, groups, type), {}, shard);
  for (size_t index = 0; index < results.size(); ++index) {
    EXPECT_TRUE(results[index].bytes ==
                converted(plain_result(expression, inputs, groups, shard, index), type).bytes)
        << groups << " groups of " << to_text(expression);
  }
}

TEST(RowwiseTest, RandomExpressionsGiveThePlainBits) {
  for (int seed = 0; seed < expressions_to_run() && !HasFailure(); ++seed) {
    const Expression expression = random_expression(seed, /*has_roundings=*/true);
    expect_plain_bits(expression, groups_for(expression, seed), kTypes[seed % kTypes.size()]);
  }
}

TEST(RowwiseTest, RandomGradientsGiveThePlainBits) {
  for (int seed = 0; seed < expressions_to_run() / 4 && !HasFailure(); ++seed) {
    if (const auto gradient = gradient_expression(random_expression(seed, true), 0)) {
      expect_plain_bits(gradient->expression, groups_for(gradient->expression, seed),
                        kTypes[seed % kTypes.size()]);
    }
  }
}

TEST(RowwiseTest, GivesSeveralResultsOfOtherWidths) {
  expect_plain_bits(*rowwise::from_text("v1: a = token 40; b = shared_token 1; c = sum a; "
                                        "d = multiply a b; e = exp b; return c d a e"),
                    5, ElementType::kBfloat16);
}

TEST(RowwiseTest, TakesTheWidestGroup) {
  expect_plain_bits(*rowwise::from_text(absl::StrCat("v1: a = token ", rowwise::kMostWidth,
                                                     "; b = max a; c = subtract a b; return c")),
                    1, ElementType::kBfloat16);
}

TEST(RowwiseTest, EachGroupOfEachTokenIsAContribution) {
  for (int seed = 0; seed < expressions_to_run() / 4 && !HasFailure(); ++seed) {
    const auto gradient = gradient_expression(random_expression(seed, true), 0);
    if (!gradient) {
      continue;
    }
    const Expression& expression = gradient->expression;
    const int64_t groups = groups_for(expression, seed);
    const int64_t elements = expression.result_width(0) * (seed % 2 == 0 ? groups : 1);
    const Tensors inputs = random_inputs(expression, groups, kTypes[seed % kTypes.size()]);
    const HostTensor terms = plain_result(expression, inputs, groups, 0);
    const HostTensor expected = zero_words({elements});
    for (size_t index = 0; index < terms.all().size(); ++index) {
      const float term = terms.all()[index];
      expected.all<int64_t>()[index % elements] +=
          std::isnan(term) ? 0 : std::llrint(std::ldexp(double{term}, kFixedPointBits));
    }
    Tensors operands = inputs;
    operands.push_back(scalar_word(1));
    const Tensors results =
        run_expression(expression, operands, {zero_words({elements}), zero_words({1})},
                       {{"fault_index", 0}, {"writers", 1}});
    EXPECT_TRUE(results[0].bytes == expected.bytes) << groups << " of " << to_text(expression);
    EXPECT_EQ(results[1].all<int64_t>()[0], 0);
  }
}

}  // namespace
}  // namespace lockstep::testing

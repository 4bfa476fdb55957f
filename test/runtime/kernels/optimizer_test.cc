#include <cmath>

#include <gmock/gmock.h>

#include "common/numerics.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kCount = 40003;

HostTensor fixed_point(const HostTensor& values, int bits = kFixedPointBits) {
  const HostTensor words = zero_words(values.shape);
  std::ranges::transform(values.all(), words.all<int64_t>().begin(),
                         [&](float value) { return std::llrint(std::ldexp(value, bits)); });
  return words;
}

std::vector<HostTensor> adamw(const HostTensor& gradient, float scale,
                              const std::vector<HostTensor>& state) {
  return run_kernel(
      "adamw", {fixed_point(gradient), floats({}, {scale}), floats({}, {0.01F}), indices({}, {3})},
      state, {{"beta1", 0.9}, {"beta2", 0.99}, {"epsilon", 1e-3}, {"weight_decay", 0.5}});
}

TEST(AdamwTest, MatchesTheDefinition) {
  const HostTensor gradient = random_floats({1, kCount});
  const std::vector<HostTensor> state = {random_floats({1, kCount}), random_floats({1, kCount}),
                                         floats({1, kCount}, std::vector<float>(kCount, 0.2F))};
  const auto first = [&](auto... at) {
    return 0.9 * state[1].at(at...) + 0.1 * 0.5 * gradient.at(at...);
  };
  const auto second = [&](auto... at) {
    return 0.99 * 0.2 + 0.01 * std::pow(0.5 * gradient.at(at...), 2);
  };
  const std::vector<HostTensor> result = adamw(gradient, 0.5F, state);
  expect_near(result[0], 2e-7, [&](auto... at) {
    return state[0].at(at...) * (1 - 0.01 * 0.5) -
           0.01 * first(at...) / (1 - std::pow(0.9, 3)) /
               (std::sqrt(second(at...) / (1 - std::pow(0.99, 3))) + 1e-3);
  });
  expect_near(result[1], 2e-7, first);
  expect_near(result[2], 2e-7, second);
}

TEST(AdamwTest, TheSweepAlsoClearsTheGradientAndRoundsTheWeight) {
  const HostTensor gradient = random_floats({1, kCount});
  const Tensors state = {random_floats({1, kCount}), random_floats({1, kCount}),
                         floats({1, kCount}, std::vector<float>(kCount, 0.2F))};
  for (const float scale : {0.5F, NAN}) {
    const Tensors plain = adamw(gradient, scale, state);
    const Tensors swept =
        run_kernel("adamw_sweep", {floats({}, {scale}), floats({}, {0.01F}), indices({}, {3})},
                   {converted(gradient, ElementType::kBfloat16), fixed_point(gradient), state[0],
                    state[1], state[2]},
                   {{"beta1", 0.9}, {"beta2", 0.99}, {"epsilon", 1e-3}, {"weight_decay", 0.5}});
    EXPECT_EQ(swept[0].bytes, converted(plain[0], ElementType::kBfloat16).bytes);
    EXPECT_EQ(swept[1].bytes, zero_words(gradient.shape).bytes);
    for (size_t index = 0; index < plain.size(); ++index) {
      EXPECT_EQ(swept[index + 2].bytes, plain[index].bytes);
    }
  }
}

TEST(AdamwTest, SeesTheSameGradientAtAnyScale) {
  const HostTensor gradient = coarse(random_floats({1, 99}));
  const Tensors state(3, floats({1, 99}, std::vector<float>(99, 0.2F)));
  const Tensors scaled = run_kernel("adamw",
                                    {fixed_point(gradient, 3), floats({}, {0.5F}),
                                     floats({}, {0.01F}), indices({}, {3}), indices({1}, {3})},
                                    state,
                                    {{"beta1", 0.9},
                                     {"beta2", 0.99},
                                     {"epsilon", 1e-3},
                                     {"weight_decay", 0.5},
                                     {"gradient_index", 0}});
  const Tensors plain = adamw(gradient, 0.5F, state);
  for (size_t index = 0; index < plain.size(); ++index) {
    EXPECT_EQ(scaled[index].bytes, plain[index].bytes);
  }
}

TEST(AdamwTest, ChangesNothingAfterAFault) {
  const std::vector<HostTensor> state(3, random_floats({1, 9}));
  for (const HostTensor& result : adamw(random_floats({1, 9}), NAN, state)) {
    EXPECT_EQ(result.bytes, state[0].bytes);
  }
}

std::pair<float, float> clip(double max_norm, int64_t fault) {
  const HostTensor squares = run_kernel("accumulate_squares", {fixed_point(floats({2}, {3, -4}))},
                                        {zero_words({kWideSumWords})})[0];
  const HostTensor faults = zero_words({2});
  faults.all<int64_t>()[1] = fault;
  const auto result =
      run_kernel("clip_scale", {squares, faults}, {blank({}), blank({})}, {{"max_norm", max_norm}});
  return {result[0].all()[0], result[1].all()[0]};
}

TEST(ClipTest, ScalesOnlyANormAboveTheLimit) {
  EXPECT_EQ(clip(2.5, 0), std::pair(5.0F, 0.5F));
  EXPECT_EQ(clip(6, 0), std::pair(5.0F, 1.0F));
  EXPECT_EQ(clip(0, 0), std::pair(5.0F, 1.0F));
  EXPECT_THAT(clip(1, 2), ::testing::Pair(::testing::IsNan(), ::testing::IsNan()));
}

// The norm and the factor for gradients of 3 and -4 times `size`, each at a scale of its own.
std::pair<float, float> clip_scaled(float size, std::array<int32_t, 2> bits, float least_norm = 0) {
  HostTensor squares = zero_words({kWideSumWords});
  for (const int index : {0, 1}) {
    squares =
        run_kernel("accumulate_squares",
                   {fixed_point(floats({1}, {size * (index == 0 ? 3.0F : -4.0F)}), bits[index]),
                    indices({1}, {bits[index]})},
                   {squares}, {{"gradient_index", index}})[0];
  }
  const Tensors result =
      run_kernel("clip_scale", {squares, zero_words({2}), floats({}, {least_norm})},
                 {blank({}), blank({})}, {{"max_norm", 2.5}, {"sum_shift", kSquareSumShift}});
  return {result[0].all()[0], result[1].all()[0]};
}

TEST(ClipTest, TheNormIsExactAtEveryScale) {
  EXPECT_EQ(clip_scaled(0x1p-44F, {44, 44}), std::pair(0x5p-44F, 1.0F));
  EXPECT_EQ(clip_scaled(0x1p30F, {29, -7}), std::pair(0x5p30F, 0x1p-31F));
  EXPECT_EQ(clip_scaled(0x1p120F, {-60, kFewestFixedPointBits}), std::pair(0x5p120F, 0x1p-121F));
  // A norm that no float holds must not reach the weights.
  EXPECT_THAT(clip_scaled(0x1.ep125F, {-80, -80}),
              ::testing::Pair(::testing::IsNan(), ::testing::IsNan()));
}

TEST(ClipTest, ANormBelowTheLeastStopsTheUpdate) {
  EXPECT_EQ(clip_scaled(1, {8, 8}, 5), std::pair(5.0F, 0.5F));
  EXPECT_THAT(clip_scaled(1, {8, 8}, 5.5), ::testing::Pair(5.0F, ::testing::IsNan()));
}

}  // namespace
}  // namespace lockstep::testing

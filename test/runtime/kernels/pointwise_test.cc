// The kernels that work on one token or element at a time.
#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kWidth = 1100;

HostTensor activation(float range = 1) { return random_floats({2, 70, kWidth}, {67, 2}, range); }
HostTensor output() { return blank({2, 70, kWidth}, {67, 2}); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST(SwigluTest, MatchesTheDefinitionAndTheUnfusedOps) {
  const HostTensor gate = activation(12);
  const HostTensor up = activation();
  const HostTensor gradient = activation();
  const HostTensor fused = run_kernel("swiglu", {gate, up}, {output()})[0];
  const auto gradients = run_kernel("swiglu_grad", {gate, up, gradient}, {output(), output()});
  expect_near(fused, 3e-6,
              [&](auto... at) { return gate.at(at...) * sigmoid(gate.at(at...)) * up.at(at...); });
  expect_near(gradients[0], 3e-6, [&](auto... at) {
    const double x = gate.at(at...);
    return gradient.at(at...) * up.at(at...) * (sigmoid(x) + x * sigmoid(x) * sigmoid(-x));
  });

  const auto times = [](const HostTensor& left, const HostTensor& right) {
    return run_kernel("multiply", {left, right}, {output()})[0];
  };
  const HostTensor silu = run_kernel("silu", {gate}, {output()})[0];
  EXPECT_EQ(fused.bytes, times(silu, up).bytes);
  EXPECT_EQ(gradients[0].bytes,
            run_kernel("silu_grad", {gate, times(gradient, up)}, {output()})[0].bytes);
  EXPECT_EQ(gradients[1].bytes, times(gradient, silu).bytes);
}

TEST(GeluTest, MatchesTheApproximationByTanh) {
  const auto gelu = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  };
  const HostTensor input = activation(12);
  const HostTensor gradient = activation();
  expect_near(run_kernel("gelu", {input}, {output()})[0], 2e-6,
              [&](auto... at) { return gelu(input.at(at...)); });
  expect_near(run_kernel("gelu_grad", {input, gradient}, {output()})[0], 5e-6, [&](auto... at) {
    return gradient.at(at...) * (gelu(input.at(at...) + 1e-5) - gelu(input.at(at...) - 1e-5)) /
           2e-5;
  });
}

TEST(CenterTest, TakesOffEachTokensMean) {
  const HostTensor input = activation();
  expect_near(run_kernel("center", {input}, {output()})[0], 2e-7,
              [&](int64_t row, int64_t token, int64_t feature) {
                const float* first = &input.at(row, token);
                return first[feature] - std::accumulate(first, first + kWidth, 0.0) / kWidth;
              });
}

TEST(RecordTest, PutsPairsAtTheirPlaces) {
  const HostTensor words = run_kernel(
      "record", {floats({1, 3}, {1, 2, 3}), floats({1, 3}, {4, 5, 6}), indices({1, 3}, {2, -1, 0})},
      {zero_words({3})})[0];
  EXPECT_THAT(std::vector(words.view().as<float>(), words.view().as<float>() + 6),
              ElementsAre(3, 6, 0, 0, 1, 4));
}

TEST(ActivationTest, ExtremeInputsStayFinite) {
  const HostTensor input = floats({4}, {-1e30F, -200, 200, 1e30F});
  const auto run = [](const char* kernel, const std::vector<HostTensor>& inputs) {
    const HostTensor result = run_kernel(kernel, inputs, {blank({4})})[0];
    return std::vector(result.all().begin(), result.all().end());
  };
  EXPECT_THAT(run("silu", {input}), ElementsAre(0, 0, 200, 1e30F));
  EXPECT_THAT(run("log_sigmoid", {input}), ElementsAre(-1e30F, -200, 0, 0));
  EXPECT_THAT(run("log_sigmoid_grad", {input, floats({4}, {3, 3, 3, 3})}), ElementsAre(3, 3, 0, 0));
}

TEST(LossFunctionsTest, MatchTheirDefinitions) {
  const HostTensor input = floats({1, 4, 1}, {-1e-20F, -0.3F, -4, -80});
  const auto run = [&](const char* kernel, const Tensors& inputs) {
    return run_kernel(kernel, inputs, {blank(input.shape)})[0];
  };
  expect_near(run("exp", {input}), 1e-7, [&](auto... at) { return std::exp(input.at(at...)); });
  expect_near(run("divide", {input, floats(input.shape, {4, 4, 4, 4})}), 0,
              [&](auto... at) { return input.at(at...) / 4; });
  const HostTensor complement = run("log_complement", {input});
  EXPECT_FLOAT_EQ(complement.all()[0], std::log(1e-20));
  EXPECT_FLOAT_EQ(complement.all()[1], std::log(1 - std::exp(-0.3)));
}

TEST(BiasTest, IsAddedToEachTokenAndGetsTheirSum) {
  const HostTensor input = coarse(activation());
  const HostTensor bias = random_floats({kWidth});
  expect_near(run_kernel("add_bias", {input, bias}, {output()})[0], 0,
              [&](int64_t row, int64_t token, int64_t i) {
                return input.at(row, token, i) + bias.all()[i];
              });
  const auto sum = [&](int64_t /*row*/, int64_t i, int64_t /*none*/) {
    double total = input.at(1, 0, i) + input.at(1, 1, i);
    for (int64_t token = 0; token < 67; ++token) {
      total += input.at(0, token, i);
    }
    return total;
  };
  expect_near(run_kernel("bias_grad", {input, scalar_word(69)},
                         {zero_words({1, kWidth}), zero_words({1})}, {{"writers", 1}})[0],
              0, sum);
  expect_near(run_kernel("bias_grad", {input},
                         {floats({1, kWidth}, std::vector(kWidth, 0.0F)), zero_words({1})})[0],
              0, sum);
}

TEST(RmsNormTest, MatchesTheDefinition) {
  const HostTensor input = activation();
  const HostTensor weight = random_floats({kWidth});
  const HostTensor gradient = activation();
  const KernelAttribute epsilon = {"epsilon", 0.01};
  std::vector<double> scale(140);
  std::vector<double> along_input(140);
  std::vector<double> of_weight(kWidth);
  for (int64_t token = 0; token < 140; ++token) {
    if (token % 70 >= input.live[token / 70]) {
      continue;
    }
    const float* x = &input.at(0, token);
    const float* dy = &gradient.at(0, token);
    scale[token] = 1 / std::sqrt(std::inner_product(x, x + kWidth, x, 0.0) / kWidth + 0.01);
    for (int64_t i = 0; i < kWidth; ++i) {
      along_input[token] += dy[i] * weight.all()[i] * x[i] * std::pow(scale[token], 3) / kWidth;
      of_weight[i] += dy[i] * x[i] * scale[token];
    }
  }
  expect_near(run_kernel("rms_norm", {input, weight}, {output()}, {epsilon})[0], 1e-6,
              [&](int64_t row, int64_t token, int64_t i) {
                return input.at(row, token, i) * scale[row * 70 + token] * weight.all()[i];
              });
  expect_near(
      run_kernel("rms_norm_input_grad", {input, weight, gradient}, {output()}, {epsilon})[0], 1e-6,
      [&](int64_t row, int64_t token, int64_t i) {
        return gradient.at(row, token, i) * weight.all()[i] * scale[row * 70 + token] -
               input.at(row, token, i) * along_input[row * 70 + token];
      });
  const auto sums =
      run_kernel("rms_norm_weight_grad", {input, gradient, scalar_word(69)},
                 {zero_words({1, kWidth}), zero_words({1})}, {epsilon, {"writers", 1}});
  expect_near(sums[0], 1e-5,
              [&](int64_t /*row*/, int64_t i, int64_t /*none*/) { return of_weight[i]; });
  expect_near(
      run_kernel("rms_norm_weight_grad", {input, gradient},
                 {floats({1, kWidth}, std::vector(kWidth, 1.0F)), zero_words({1})}, {epsilon})[0],
      2e-5, [&](int64_t /*row*/, int64_t i, int64_t /*none*/) { return 1 + of_weight[i]; });
}

TEST(RotaryTest, TurnsPairsHalfAHeadApartAndBack) {
  const HostTensor input = random_floats({1, 2, 8});
  const HostTensor angles =
      run_kernel("rotary_angles", {indices({1, 2}, {0, 3})}, {blank({1, 2, 4})},
                 {{"frequencies", std::vector{1.0, 0.25}}})[0];
  const HostTensor turned =
      run_kernel("rotary", {input, angles}, {blank({1, 2, 8})}, {{"inverse", 0}})[0];
  expect_near(turned, 1e-6, [&](int64_t row, int64_t token, int64_t i) {
    const double angle = 3.0 * token * (i % 2 == 0 ? 1 : 0.25);
    const double partner = i % 4 < 2 ? -input.at(row, token, i + 2) : input.at(row, token, i - 2);
    return input.at(row, token, i) * std::cos(angle) + partner * std::sin(angle);
  });
  expect_near(run_kernel("rotary", {turned, angles}, {blank({1, 2, 8})}, {{"inverse", 1}})[0], 1e-6,
              [&](auto... at) { return input.at(at...); });
}

TEST(RotaryTest, InterleavedTurnsNeighboursInPartOfAHead) {
  const HostTensor input = random_floats({1, 2, 16});
  const HostTensor angles =
      run_kernel("rotary_angles", {indices({1, 2}, {0, 3})}, {blank({1, 2, 4})},
                 {{"frequencies", std::vector{1.0, 0.25}}})[0];
  const auto turn = [&](const HostTensor& tensor, int64_t inverse) {
    return run_kernel("rotary", {tensor, angles}, {blank({1, 2, 16})},
                      {{"inverse", inverse}, {"interleaved_head", 8}})[0];
  };
  expect_near(turn(input, 0), 1e-6, [&](int64_t row, int64_t token, int64_t i) {
    const double angle = 3.0 * token * (i % 8 < 2 ? 1 : i % 8 < 4 ? 0.25 : 0);
    const double partner = i % 2 == 0 ? -input.at(row, token, i + 1) : input.at(row, token, i - 1);
    return input.at(row, token, i) * std::cos(angle) + partner * std::sin(angle);
  });
  expect_near(turn(turn(input, 0), 1), 1e-6, [&](auto... at) { return input.at(at...); });
}

TEST(EmbeddingTest, AShardServesOnlyItsOwnIds) {
  const HostTensor ids = indices({1, 4}, {3, 0, 2, 3});
  const HostTensor found =
      run_kernel("embedding", {ids, floats({2, 1}, {-0.0F, 7})}, {blank({1, 4, 1})}, {}, 1)[0];
  EXPECT_EQ(found.bytes, floats({4}, {7, 0, 0, 7}).bytes) << "zeros must be positive";
  const auto sums =
      run_kernel("embedding_grad", {ids, floats({1, 4, 1}, {1, 10, 100, 1000}), scalar_word(4)},
                 {zero_words({2, 1}), zero_words({1})}, {{"writers", 1}}, 1);
  EXPECT_THAT(sums[0].all<int64_t>(), ElementsAre(int64_t{100} << 44, int64_t{1001} << 44));
}

TEST(EmbeddingTest, ThePaddingIdGetsNoGradient) {
  const auto sums_without = [](int padding) {
    const std::vector<HostTensor> inputs = {indices({1, 4}, {3, 0, 2, 3}),
                                            floats({1, 4, 1}, {1, 10, 100, 1000}), scalar_word(4)};
    return run_kernel("embedding_grad", inputs, {zero_words({2, 1}), zero_words({1})},
                      {{"writers", 1}, {"padding", padding}}, 1)[0];
  };
  EXPECT_THAT(sums_without(3).all<int64_t>(), ElementsAre(int64_t{100} << 44, 0));
  EXPECT_THAT(sums_without(1).all<int64_t>(), ElementsAre(int64_t{100} << 44, int64_t{1001} << 44));
}

TEST(EmbeddingTest, RepeatedIdsAddUpInFloatsToo) {
  const HostTensor gradient = coarse(random_floats({1, 100, 300}));
  const HostTensor ids = indices({1, 100}, std::vector(100, 0));
  for (int32_t token = 0; token < 100; ++token) {
    ids.at<int32_t>(0, token) = token / 40 + token % 2;
  }
  const HostTensor before = coarse(random_floats({5, 300}));
  expect_near(run_kernel("embedding_grad", {ids, gradient}, {before, zero_words({1})})[0], 0,
              [&](int64_t entry, int64_t feature, int64_t /*none*/) {
                double sum = before.at(entry, feature);
                for (int64_t token = 0; token < 100; ++token) {
                  sum += ids.at<int32_t>(0, token) == entry ? gradient.at(0, token, feature) : 0;
                }
                return sum;
              });
}

TEST(LookupTest, SelectionsAndSegmentsHaveZerosElsewhereInTheirGradients) {
  const HostTensor places = indices({1, 2}, {3, 1});
  const HostTensor ranges = indices({1, 2, 2}, {0, 1, 2, 4});
  const auto run = [](const char* kernel, const HostTensor& input, const HostTensor& where,
                      const Shape& shape) {
    return run_kernel(kernel, {input, where}, {blank(shape)})[0];
  };
  EXPECT_THAT(run("select_tokens", floats({1, 4, 1}, {1, 2, 3, 4}), places, {1, 2, 1}).all(),
              ElementsAre(4, 2));
  EXPECT_THAT(run("select_tokens_grad", floats({1, 2, 1}, {5, 6}), places, {1, 4, 1}).all(),
              ElementsAre(0, 6, 0, 5));
  EXPECT_THAT(run("segment_sum", floats({1, 4}, {1, 2, 3, 4}), ranges, {1, 2}).all(),
              ElementsAre(1, 7));
  EXPECT_THAT(run("segment_sum_grad", floats({1, 2}, {5, 6}), ranges, {1, 4}).all(),
              ElementsAre(5, 0, 6, 6));
}

}  // namespace
}  // namespace lockstep::testing

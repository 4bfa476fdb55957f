#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include "common/numerics.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kWidth = 6;

struct Sizes {
  int32_t tokens;
  int64_t vocabulary, grains;
  double cap = 0;  // Zero leaves it out.
  double temperature = 1;
};

class HeadTest : public ::testing::TestWithParam<Sizes> {
 protected:
  HeadTest() {
    // The padding is NaN here, as it must never be read.
    std::ranges::fill(weight_.all().subspan(vocabulary_ * kWidth), NAN);
    for (int32_t token = 0; token < tokens_; ++token) {
      labels_.at<int32_t>(0, token) =
          static_cast<int32_t>((vocabulary_ - 1) * (token + 1) % vocabulary_);
    }
  }

  static std::vector<KernelAttribute> with_form(std::vector<KernelAttribute> attributes) {
    attributes.emplace_back("vocabulary", GetParam().vocabulary);
    if (GetParam().cap > 0) {
      attributes.emplace_back("cap", GetParam().cap);
    }
    if (GetParam().temperature != 1) {
      attributes.emplace_back("temperature", GetParam().temperature);
    }
    return attributes;
  }

  HostTensor per_token(int64_t width) const { return blank({1, tokens_ + 1, width}, {tokens_}); }
  HostTensor scalars() const { return blank({1, tokens_ + 1}, {tokens_}); }

  HostTensor statistics(int64_t rank, int64_t ranks) const {
    const int64_t entries = weight_.shape[0] / ranks;
    return run_kernel("head_statistics",
                      {hidden_, slice(weight_, 0, rank * entries, entries), labels_},
                      {per_token(grains_ / ranks * kHeadStatistics)},
                      with_form({{"grains", grains_ / ranks}}), rank)[0];
  }

  std::vector<HostTensor> forward() const {
    return run_kernel("head_log_probs", {statistics(0, 1)}, {scalars(), scalars()});
  }

  // Before the temperature.
  std::vector<double> logits(int64_t token) const {
    std::vector<double> result(vocabulary_);
    const float* hidden = &hidden_.at(0, token);
    const float* weights = weight_.all().data();
    for (int64_t entry = 0; entry < vocabulary_; ++entry) {
      const double product =
          std::inner_product(hidden, hidden + kWidth, weights + entry * kWidth, 0.0);
      result[entry] = cap_ > 0 ? cap_ * std::tanh(product / cap_) : product;
    }
    return result;
  }

  std::vector<double> probabilities(int64_t token) const {
    std::vector<double> result = logits(token);
    std::ranges::for_each(result,
                          [](double& value) { value = std::exp(value / GetParam().temperature); });
    const double total = std::accumulate(result.begin(), result.end(), 0.0);
    std::ranges::for_each(result, [&](double& value) { value /= total; });
    return result;
  }

  const int32_t tokens_ = GetParam().tokens;
  const int64_t vocabulary_ = GetParam().vocabulary;
  const int64_t grains_ = GetParam().grains;
  const double cap_ = GetParam().cap;
  const HostTensor hidden_ = random_floats({1, tokens_ + 1, kWidth}, {tokens_}, 3);
  const HostTensor weight_ = random_floats({padded_size(vocabulary_, grains_), kWidth});
  const HostTensor labels_ = indices({1, tokens_ + 1}, std::vector<int32_t>(tokens_ + 1));
};

TEST_P(HeadTest, LogProbabilitiesMatchTheDefinition) {
  expect_near(forward()[0], 5e-6, [&](int64_t row, int64_t token, int64_t /*feature*/) {
    return std::log(probabilities(token)[labels_.at<int32_t>(row, token)]);
  });
}

TEST_P(HeadTest, AHitIsALabelWithTheLargestLogit) {
  const auto likeliest = [&](int64_t token) {
    const std::vector<double> all = probabilities(token);
    return static_cast<int32_t>(std::ranges::max_element(all) - all.begin());
  };
  labels_.at<int32_t>(0, 0) = likeliest(0);
  expect_near(
      run_kernel("head_log_probs", {statistics(0, 1)}, {scalars(), scalars(), scalars()})[2], 0,
      [&](int64_t row, int64_t token, int64_t /*feature*/) {
        return labels_.at<int32_t>(row, token) == likeliest(token) ? 1 : 0;
      });
}

TEST_P(HeadTest, AShardGivesItsGrainsStatistics) {
  const HostTensor whole = statistics(0, 1);
  for (int64_t rank = 0; rank < grains_; ++rank) {
    EXPECT_EQ(statistics(rank, grains_).bytes,
              slice(whole, 2, rank * kHeadStatistics, kHeadStatistics).bytes);
  }
}

TEST_P(HeadTest, GradientsMatchTheDefinition) {
  const HostTensor gradient = random_floats({1, tokens_ + 1}, {tokens_});
  const auto result =
      run_kernel("head_grad", {hidden_, weight_, labels_, forward()[1], gradient, scalar_word(2)},
                 {per_token(kWidth), zero_words(weight_.shape), zero_words({1})},
                 with_form({{"grains", grains_}, {"writers", 1}}));
  std::vector<double> of_hidden(tokens_ * kWidth);
  std::vector<double> of_weight(element_count(weight_.shape));
  const std::span<float> weights = weight_.all();
  const std::span<float> hidden = hidden_.all();
  for (int64_t token = 0; token < tokens_; ++token) {
    std::vector<double> of_logits = probabilities(token);
    of_logits[labels_.at<int32_t>(0, token)] -= 1;
    const std::vector<double> capped = logits(token);
    for (int64_t entry = 0; cap_ > 0 && entry < vocabulary_; ++entry) {
      of_logits[entry] *= 1 - std::pow(capped[entry] / cap_, 2);
    }
    const double factor = -gradient.at(0, token) / GetParam().temperature;
    for (int64_t i = 0; i < vocabulary_ * kWidth; ++i) {
      of_hidden[token * kWidth + i % kWidth] += factor * of_logits[i / kWidth] * weights[i];
      of_weight[i] += factor * of_logits[i / kWidth] * hidden[token * kWidth + i % kWidth];
    }
  }
  expect_near(result[0], 1e-5, [&](int64_t /*row*/, int64_t token, int64_t feature) {
    return of_hidden[token * kWidth + feature];
  });
  expect_near(result[1], 5e-5, [&](int64_t entry, int64_t feature, int64_t /*none*/) {
    return of_weight[entry * kWidth + feature];
  });
}

TEST_P(HeadTest, TheInputGradientAloneHasTheSameBits) {
  Tensors inputs = {hidden_, weight_, labels_, forward()[1],
                    random_floats({1, tokens_ + 1}, {tokens_})};
  const std::vector<KernelAttribute> attributes =
      with_form({{"grains", grains_}, {"writers", 1}, {"block", 128}});
  const HostTensor alone =
      run_kernel("head_input_grad", inputs, {per_token(kWidth)}, attributes)[0];
  inputs.push_back(scalar_word(5));
  EXPECT_EQ(alone.bytes, run_kernel("head_grad", inputs,
                                    {per_token(kWidth), zero_words(weight_.shape), zero_words({1})},
                                    attributes)[0]
                             .bytes);
}

// With grains that are all padding, with several blocks in a grain, and with two chunks of tokens.
INSTANTIATE_TEST_SUITE_P(Shapes, HeadTest,
                         ::testing::Values(Sizes{3, 1, 1}, Sizes{20, 257, 8}, Sizes{9, 5003, 3},
                                           Sizes{2, 17001, 2}, Sizes{530, 90, 2},
                                           Sizes{20, 257, 6, 2.5, 0.7}, Sizes{9, 300, 1, 0, 1.6},
                                           Sizes{9, 1700, 1, 30}));

}  // namespace
}  // namespace lockstep::testing

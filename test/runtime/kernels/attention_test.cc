#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include "runtime/device/dropout.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kHeads = 6;
constexpr int64_t kGroupSize = 3;
constexpr int64_t kBound = 210;
constexpr int32_t kTokens = 203;
constexpr int64_t kSizeWithDropout = 24;

// A zero leaves the attribute out.
struct Form {
  int64_t size;
  double scale = 0;
  int64_t window = 0;
  double cap = 0;
};

// The second row has two packed examples. The first shares a prompt of 30 between replies that end
// at 140 and 170, which leaves one tile of keys unseen by later queries.
int32_t limit_of(int64_t key) {
  if (key < 170) {
    return key >= 30 && key < 140 ? 140 : 170;
  }
  return kTokens;
}

int64_t position_of(int64_t token) {
  return token >= 170 ? token - 170 : token - (token >= 140 ? 110 : 0);
}

class AttentionTest : public ::testing::TestWithParam<Form> {
 protected:
  AttentionTest() {
    for (int64_t key = 0; key < kTokens; ++key) {
      limits_.at<int32_t>(1, key) = limit_of(key);
      noise_.at<int32_t>(1, key) = static_cast<int32_t>(7919 * key + 1);
    }
    forward_ =
        run("attention", {query_, key_, value_, limits_}, {like(kHeads * size_), like(kHeads)});
    by_query_ = run("attention_query_grad",
                    {query_, key_, value_, limits_, forward_[0], forward_[1], gradient_},
                    {like(kHeads * size_), like(kHeads)});
  }

  Tensors run(const char* kernel, Tensors inputs, const Tensors& outputs, int64_t grains = 1,
              int64_t shard = 0) const {
    std::vector<KernelAttribute> attributes = {{"head_size", size_}, {"grains", grains}};
    for (const KernelAttribute& given : std::vector<KernelAttribute>{
             {"scale", form_.scale}, {"window", form_.window}, {"cap", form_.cap}}) {
      attributes.insert(attributes.end(), given.values[0] > 0 ? 1 : 0, given);
    }
    if (size_ == kSizeWithDropout) {
      inputs.push_back(noise_);
      attributes.insert(attributes.end(), dropout_.begin(), dropout_.end());
    }
    return run_kernel(kernel, inputs, outputs, attributes, shard);
  }

  double kept(int64_t head, int64_t query, int64_t key) const {
    const DropoutRule rule({.inputs = {noise_.view()}, .attributes = dropout_});
    return size_ == kSizeWithDropout ? rule.factor(rule.seed(kBound + query, head), key) : 1;
  }

  static HostTensor like(int64_t width) { return blank({2, kBound, width}, {0, kTokens}); }
  HostTensor random(int64_t heads) const {
    return random_floats({2, kBound, heads * size_}, {0, kTokens}, 2);
  }

  double dot(const HostTensor& by_query, int64_t query, const HostTensor& by_key, int64_t key,
             int64_t head) const {
    const float* left = &by_query.at(1, query, head * size_);
    return std::inner_product(left, left + size_, &by_key.at(1, key, head / kGroupSize * size_),
                              0.0);
  }

  // The plain definition, in double: probabilities, and the gradients of the scores.
  struct Dense {
    std::vector<double> probability = std::vector<double>(kTokens * kTokens);
    std::vector<double> score_gradient = probability;
  };

  Dense dense(int64_t head) const {
    Dense result;
    const double scale = form_.scale > 0 ? form_.scale : 1 / std::sqrt(size_);
    std::vector<double> slopes(kTokens);
    for (int64_t query = 0; query < kTokens; ++query) {
      double* row = &result.probability[query * kTokens];
      for (int64_t key = 0; key <= query; ++key) {
        const double product = dot(query_, query, key_, key, head) * scale;
        const double score = form_.cap > 0 ? form_.cap * std::tanh(product / form_.cap) : product;
        slopes[key] = scale * (form_.cap > 0 ? 1 - std::pow(score / form_.cap, 2) : 1);
        const bool is_near =
            form_.window == 0 || position_of(query) - position_of(key) < form_.window;
        row[key] = query < limit_of(key) && is_near ? std::exp(score) : 0;
      }
      const double total = std::accumulate(row, row + kTokens, 0.0);
      double mean = 0;
      for (int64_t key = 0; key <= query; ++key) {
        row[key] /= total;
        mean += row[key] * kept(head, query, key) * dot(gradient_, query, value_, key, head);
      }
      for (int64_t key = 0; key <= query; ++key) {
        result.score_gradient[query * kTokens + key] =
            row[key] * (kept(head, query, key) * dot(gradient_, query, value_, key, head) - mean) *
            slopes[key];
        row[key] *= kept(head, query, key);
      }
    }
    return result;
  }

  std::vector<Dense> all_heads() const {
    std::vector<Dense> heads(kHeads);
    for (int64_t head = 0; head < kHeads; ++head) {
      heads[head] = dense(head);
    }
    return heads;
  }

  // For `heads` query heads from `first`, and the KV heads that they use.
  std::vector<HostTensor> by_key(int64_t first, int64_t heads, int64_t grains) const {
    const auto queries = [&](const HostTensor& tensor, int64_t size) {
      return slice(tensor, 2, first * size, heads * size);
    };
    const int64_t key_width = std::max<int64_t>(heads / kGroupSize, 1) * size_;
    const auto keys = [&](const HostTensor& tensor) {
      return slice(tensor, 2, first / kGroupSize * size_, key_width);
    };
    return run("attention_key_value_grad",
               {queries(query_, size_), keys(key_), keys(value_), limits_, queries(forward_[1], 1),
                queries(by_query_[1], 1), queries(gradient_, size_)},
               {like(key_width), like(key_width)}, grains, first / heads);
  }

  const Form form_ = GetParam();
  const int64_t size_ = form_.size;
  // Errors grow with the length of a dot product.
  const double slack_ = std::sqrt(size_ / 10.0);
  const std::vector<KernelAttribute> dropout_ = {{"probability", 0.25}, {"site", 3}};
  const HostTensor query_ = random(kHeads);
  const HostTensor key_ = random(kHeads / kGroupSize);
  const HostTensor value_ = random(kHeads / kGroupSize);
  const HostTensor gradient_ = random(kHeads);
  const HostTensor limits_ = indices({2, kBound}, std::vector<int32_t>(2 * kBound, -1));
  const HostTensor noise_ = limits_;
  std::vector<HostTensor> forward_;
  std::vector<HostTensor> by_query_;
};

TEST_P(AttentionTest, OutputAndQueryGradientMatchTheDefinition) {
  const std::vector<Dense> heads = all_heads();
  const auto over_keys = [&](std::vector<double> Dense::* weights, const HostTensor& tensor) {
    return [&, weights](int64_t row, int64_t query, int64_t feature) {
      const int64_t head = feature / size_;
      const TensorView view = tensor.view();
      double sum = 0;
      for (int64_t key = 0; key <= query; ++key) {
        sum += (heads[head].*weights)[query * kTokens + key] *
               view.at(row, key)[head / kGroupSize * size_ + feature % size_];
      }
      return sum;
    };
  };
  expect_near(forward_[0], 3e-6 * slack_, over_keys(&Dense::probability, value_));
  expect_near(by_query_[0], 1e-5 * slack_, over_keys(&Dense::score_gradient, key_));
}

TEST_P(AttentionTest, KeyAndValueGradientsMatchTheDefinition) {
  const std::vector<Dense> heads = all_heads();
  const auto over_queries = [&](std::vector<double> Dense::* weights, const HostTensor& tensor) {
    return [&, weights](int64_t row, int64_t key, int64_t feature) {
      const TensorView view = tensor.view();
      double sum = 0;
      for (int64_t member = 0; member < kGroupSize; ++member) {
        const int64_t head = feature / size_ * kGroupSize + member;
        for (int64_t query = key; query < kTokens; ++query) {
          sum += (heads[head].*weights)[query * kTokens + key] *
                 view.at(row, query)[head * size_ + feature % size_];
        }
      }
      return sum;
    };
  };
  const std::vector<HostTensor> result = by_key(0, kHeads, 1);
  expect_near(result[0], 3e-5 * slack_, over_queries(&Dense::score_gradient, query_));
  expect_near(result[1], 3e-5 * slack_, over_queries(&Dense::probability, gradient_));
}

TEST_P(AttentionTest, RanksThatShareAKeyHeadAddUpToOneDevice) {
  const std::vector<HostTensor> whole = by_key(3, 3, 3);
  const std::vector<HostTensor> ranks[] = {by_key(3, 1, 1), by_key(4, 1, 1), by_key(5, 1, 1)};
  for (const int output : {0, 1}) {
    expect_near(whole[output], 0, [&](int64_t row, int64_t key, int64_t feature) {
      return (ranks[0][output].at(row, key, feature) + ranks[1][output].at(row, key, feature)) +
             ranks[2][output].at(row, key, feature);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Forms, AttentionTest,
                         ::testing::Values(Form{10}, Form{40, 0.1, 70}, Form{128},
                                           Form{kSizeWithDropout}, Form{16, 0, 5, 1.5},
                                           Form{256, 0.05, 0, 30}));

}  // namespace
}  // namespace lockstep::testing

// A token's attention depends on its example alone: not on its place in the row, on whether its
// prompt is shared, or on which other tokens have queries.
#include <algorithm>
#include <numeric>

#include <gtest/gtest.h>

#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kHeads = 2;

struct Form {
  ElementType type;
  int64_t size;
  std::vector<KernelAttribute> attributes;
};

using Tokens = std::vector<int32_t>;

Tokens between(int32_t begin, int32_t end, Tokens before = {}) {
  before.resize(before.size() + end - begin);
  std::iota(before.end() - (end - begin), before.end(), begin);
  return before;
}

// One row, with a token to spare after the live ones.
HostTensor gathered(const HostTensor& row, const Tokens& tokens) {
  const auto count = static_cast<int32_t>(tokens.size());
  HostTensor result = converted(blank({1, count + 1, row.shape[2]}, {count}), row.type);
  const int64_t bytes = row.shape[2] * element_bytes(row.type);
  for (int32_t index = 0; index < count; ++index) {
    std::copy_n(row.bytes.begin() + tokens[index] * bytes, bytes,
                result.bytes.begin() + index * bytes);
  }
  return result;
}

// The row has an example of 21 tokens; a prompt of 75 with replies of 20 and 131; and a prompt of
// 64 with replies of 1 and 3.
class PositionsTest : public ::testing::TestWithParam<Form> {
 protected:
  static constexpr int32_t kTokens = 315;

  PositionsTest() {
    for (const auto [end, limit] : std::vector<std::array<int32_t, 2>>{
             {21, 21}, {96, 247}, {116, 116}, {247, 247}, {311, 315}, {312, 312}, {315, 315}}) {
      limits_.resize(end, limit);
    }
    packed_ = attend(between(0, kTokens), between(0, kTokens), limits_);
  }

  static HostTensor random(int64_t heads) {
    return converted(random_floats({1, kTokens, heads * GetParam().size}, {}, 2), GetParam().type);
  }

  Tensors attend(const Tokens& queries, const Tokens& keys, Tokens limits) const {
    const HostTensor query = gathered(query_, queries);
    std::vector<KernelAttribute> attributes = GetParam().attributes;
    attributes.emplace_back("head_size", GetParam().size);
    limits.resize(keys.size() + 1, -1);
    return run_kernel("attention",
                      {query, gathered(key_, keys), gathered(value_, keys),
                       indices({1, std::ssize(limits)}, limits)},
                      {query, blank({1, query.shape[1], kHeads}, query.live)}, attributes);
  }

  void expect_as_packed(const Tensors& results, const Tokens& tokens) const {
    for (const int output : {0, 1}) {
      EXPECT_TRUE(results[output].bytes == gathered(packed_[output], tokens).bytes)
          << "output " << output << " of tokens " << tokens.front() << " to " << tokens.back();
    }
  }

  const HostTensor query_ = random(kHeads);
  const HostTensor key_ = random(1);
  const HostTensor value_ = random(1);
  Tokens limits_;
  Tensors packed_;
};

TEST_P(PositionsTest, EachReplyHasTheBitsOfAPlainSequence) {
  for (const Tokens& tokens : {between(21, 116), between(116, 247, between(21, 96)),
                               between(312, 315, between(247, 311))}) {
    const auto count = static_cast<int32_t>(tokens.size());
    expect_as_packed(attend(tokens, tokens, Tokens(count, count)), tokens);
  }
}

TEST_P(PositionsTest, FewerQueriesThanKeysAreTheLastTokensOfAFullPass) {
  for (const auto [begin, end] : {std::array{246, 247}, {170, 240}, {110, 125}}) {
    Tokens limits(limits_.begin(), limits_.begin() + end);
    std::ranges::replace_if(limits, [&](int32_t limit) { return limit > end; }, end);
    expect_as_packed(attend(between(begin, end), between(0, end), limits), between(begin, end));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Forms, PositionsTest,
    ::testing::Values(Form{ElementType::kFloat32, 10, {}},
                      Form{ElementType::kFloat32, 8, {{"window", 70}, {"cap", 2}}},
                      Form{ElementType::kBfloat16, 64, {}},
                      Form{ElementType::kBfloat16, 7, {{"window", 9}, {"scale", 0.2}}},
                      Form{ElementType::kFloat16, 128, {{"window", 70}, {"cap", 2}}}));

}  // namespace
}  // namespace lockstep::testing

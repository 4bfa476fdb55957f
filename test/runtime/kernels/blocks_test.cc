// Each block of a row is one contribution, so a rank that has only some blocks adds the same words.
#include <gtest/gtest.h>

#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

struct Block {
  int64_t row, first, count;
};

class BlocksTest : public ::testing::TestWithParam<ElementType> {
 protected:
  static HostTensor random(const Shape& shape, std::vector<int32_t> live = {}) {
    return converted(random_floats(shape, std::move(live)), GetParam());
  }

  // As a row of its own.
  static HostTensor part(const HostTensor& tensor, Block block) {
    HostTensor result = slice(slice(tensor, 0, block.row, 1), 1, block.first, block.count);
    result.live = {};
    return result;
  }
};

TEST_P(BlocksTest, OfALinearLayer) {
  const HostTensor gradient = random({3, 320, 24}, {300, 0, 128});
  const HostTensor input = random({3, 320, 40}, {300, 0, 128});
  const auto add = [](const HostTensor& gradient, const HostTensor& input, const HostTensor& sum,
                      int64_t block) {
    return run_kernel("linear_weight_grad", {gradient, input, scalar_word(4)},
                      {sum, zero_words({1})}, {{"writers", 1}, {"block", block}})[0];
  };
  HostTensor sum = zero_words({24, 40});
  const HostTensor whole = add(gradient, input, sum, 128);
  EXPECT_NE(whole.bytes, add(gradient, input, sum, 320).bytes);
  for (const Block block : {Block{0, 0, 128}, {0, 128, 128}, {0, 256, 44}, {2, 0, 128}}) {
    sum = add(part(gradient, block), part(input, block), sum, block.count);
  }
  EXPECT_EQ(whole.bytes, sum.bytes);
}

// The second block has no labels, and the third has more than kHeadShortBlock.
TEST_P(BlocksTest, OfTheHeadAreThoseOfItsLabelsTokens) {
  const std::vector<int32_t> live = {1067, 5};
  const HostTensor weight = random({96, 8});
  Tensors per_label = {random({2, 3264, 8}, live), indices({2, 3264}, std::vector(6528, 41)),
                       floats({2, 3264}, std::vector(6528, 5.0F)), random_floats({2, 3264}, live)};
  for (HostTensor& tensor : per_label) {
    tensor.live = live;
    tensor.live_by_block = {37, 0, 1030, 0, 2, 3};
  }
  const auto add = [&](const Tensors& given, const HostTensor& sum, int64_t block) {
    return run_kernel("head_grad", {given[0], weight, given[1], given[2], given[3], scalar_word(4)},
                      {given[0], sum, zero_words({1})},
                      {{"vocabulary", 90}, {"grains", 3}, {"writers", 1}, {"block", block}});
  };
  HostTensor sum = zero_words(weight.shape);
  const Tensors whole = add(per_label, sum, 1088);
  for (const Block block : {Block{0, 0, 37}, {0, 37, 1030}, {1, 0, 2}, {1, 2, 3}}) {
    Tensors own;
    for (const HostTensor& tensor : per_label) {
      own.push_back(part(tensor, block));
    }
    const Tensors results = add(own, sum, block.count);
    EXPECT_EQ(results[0].bytes, part(whole[0], block).bytes);
    sum = results[1];
  }
  EXPECT_EQ(whole[1].bytes, sum.bytes);
  EXPECT_EQ(whole[2].all<int64_t>()[0], 0);
}

INSTANTIATE_TEST_SUITE_P(Types, BlocksTest,
                         ::testing::Values(ElementType::kFloat32, ElementType::kBfloat16));

}  // namespace
}  // namespace lockstep::testing

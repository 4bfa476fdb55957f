// A kernel on 16-bit tensors gives what it gives on their float32 values, rounded once.
#include <cmath>

#include <gtest/gtest.h>

#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

class SixteenBitTest : public ::testing::TestWithParam<ElementType> {
 protected:
  static HostTensor narrowed(const HostTensor& tensor) {
    return converted(has_tensor_cores() ? coarse(tensor) : tensor, GetParam());
  }
  static HostTensor tokens(int64_t width) {
    return narrowed(random_floats({2, 70, width}, {70, 9}));
  }
  static HostTensor weight(const Shape& shape) { return narrowed(random_floats(shape)); }
  static HostTensor scalars(int64_t width) { return random_floats({2, 70, width}, {70, 9}); }
  static HostTensor ids(int32_t value) {
    HostTensor tensor = indices({2, 70}, std::vector(140, value));
    tensor.live = {70, 9};
    return tensor;
  }

  static HostTensor as_floats(const HostTensor& tensor) {
    if (tensor.type != ElementType::kInt64) {
      return converted(tensor, ElementType::kFloat32);
    }
    HostTensor values = blank(tensor.shape);
    std::ranges::transform(tensor.all<int64_t>(), values.all().begin(), from_fixed_point);
    return values;
  }

  // Within two roundings of the largest element.
  static void expect_close(const HostTensor& actual, const HostTensor& expected) {
    float largest = 0;
    for (const float value : expected.all()) {
      largest = std::fmax(largest, std::abs(value));
    }
    expect_near(actual, largest * (GetParam() == ElementType::kBfloat16 ? 0x1p-7 : 0x1p-10),
                [&](auto... at) { return expected.at(at...); });
  }

  static void check(const std::string& kernel, const std::vector<HostTensor>& inputs,
                    const std::vector<HostTensor>& outputs,
                    const std::vector<KernelAttribute>& attributes = {}) {
    const auto widened = [](std::vector<HostTensor> tensors) {
      for (HostTensor& tensor : tensors) {
        tensor = tensor.type == GetParam() ? converted(tensor, ElementType::kFloat32) : tensor;
      }
      return tensors;
    };
    const std::vector<HostTensor> results = run_kernel(kernel, inputs, outputs, attributes);
    const std::vector<HostTensor> wide =
        run_kernel(kernel, widened(inputs), widened(outputs), attributes);
    for (size_t index = 0; index < results.size(); ++index) {
      if (has_tensor_cores() && results[index].shape.size() > 1 &&
          (kernel.starts_with("attention") || kernel == "head_grad" ||
           KernelCall{.attributes = attributes}.has("cap"))) {
        SCOPED_TRACE(kernel);
        expect_close(as_floats(results[index]), as_floats(wide[index]));
        continue;
      }
      const bool is_narrow = results[index].type == GetParam();
      EXPECT_TRUE(results[index].bytes ==
                  (is_narrow ? converted(wide[index], GetParam()) : wide[index]).bytes)
          << kernel << ", output " << index;
    }
  }
};

TEST_P(SixteenBitTest, Products) {
  check("linear", {tokens(800), weight({203, 800})}, {tokens(203)}, {{"grains", 2}});
  check("linear", {tokens(48), weight({20, 48})}, {scalars(20)}, {{"grains", 3}});
  check("linear_input_grad", {tokens(32), tokens(16), weight({32, 37}), weight({16, 37})},
        {tokens(37)}, {{"grains", 4}});
  check("linear_weight_grad", {tokens(50), tokens(77), scalar_word(2)},
        {zero_words({50, 77}), zero_words({1})}, {{"writers", 1}});
}

TEST_P(SixteenBitTest, RanksThatOwnSubtreesGiveTheWholeSum) {
  const HostTensor input = converted(random_floats({1, 40, 320}), GetParam());
  const HostTensor matrix = converted(random_floats({136, 320}), GetParam());
  const auto multiply = [&](int64_t first, int64_t grains) {
    return run_kernel("linear",
                      {slice(input, 2, first, 80 * grains), slice(matrix, 1, first, 80 * grains)},
                      {blank({1, 40, 136})}, {{"grains", grains}})[0];
  };
  const HostTensor parts[] = {multiply(0, 1), multiply(80, 1), multiply(160, 2)};
  expect_near(multiply(0, 4), 0, [&](auto... at) {
    return (parts[0].at(at...) + parts[1].at(at...)) + parts[2].at(at...);
  });
}

TEST_P(SixteenBitTest, Attention) {
  HostTensor limits = ids(70);
  std::ranges::fill(limits.all<int32_t>().last(70), 9);
  for (const int64_t size : {6, 64, 128, 256}) {
    std::vector<KernelAttribute> attributes = {{"head_size", size}, {"grains", 2}};
    if (size == 64) {
      attributes.insert(attributes.end(), {{"scale", 0.1}, {"window", 20}, {"cap", 1.5}});
    }
    std::vector<HostTensor> inputs = {tokens(4 * size), tokens(2 * size), tokens(2 * size), limits};
    check("attention", inputs, {tokens(4 * size), scalars(4)}, attributes);
    inputs.insert(inputs.end(), {tokens(4 * size), scalars(4), tokens(4 * size)});
    check("attention_query_grad", inputs, {tokens(4 * size), scalars(4)}, attributes);
    inputs[4] = scalars(4);
    check("attention_key_value_grad", inputs, {tokens(2 * size), tokens(2 * size)}, attributes);
  }
}

TEST_P(SixteenBitTest, TheHead) {
  std::vector<KernelAttribute> attributes = {{"vocabulary", 60}, {"grains", 2}, {"writers", 1}};
  const HostTensor per_label = random_floats({2, 70}, {70, 9});
  check("head_statistics", {tokens(10), weight({64, 10}), ids(41)}, {scalars(6)}, attributes);
  check("head_grad", {tokens(10), weight({64, 10}), ids(41), per_label, per_label, scalar_word(2)},
        {tokens(10), zero_words({64, 10}), zero_words({1})}, attributes);
  attributes.insert(attributes.end(), {{"cap", 1.5}, {"temperature", 0.8}, {"block", 64}});
  check("head_statistics", {tokens(16), weight({64, 16}), ids(41)}, {scalars(6)}, attributes);
  check("head_input_grad", {tokens(16), weight({64, 16}), ids(41), per_label, per_label},
        {tokens(16)}, attributes);
}

TEST_P(SixteenBitTest, TheRest) {
  const std::vector<KernelAttribute> attributes = {
      {"epsilon", 1e-5}, {"writers", 1}, {"inverse", 0}};
  check("add", {tokens(37), tokens(37)}, {tokens(37)});
  check("silu", {tokens(37)}, {tokens(37)});
  check("silu_grad", {tokens(37), tokens(37)}, {tokens(37)});
  check("rotary", {tokens(12), scalars(6)}, {tokens(12)}, attributes);
  check("rms_norm", {tokens(37), weight({37})}, {tokens(37)}, attributes);
  check("rms_norm_input_grad", {tokens(37), weight({37}), tokens(37)}, {tokens(37)}, attributes);
  check("rms_norm_weight_grad", {tokens(137), tokens(137), scalar_word(79)},
        {zero_words({137}), zero_words({1})}, attributes);
  check("embedding", {ids(3), weight({5, 37})}, {tokens(37)});
  check("embedding_grad", {ids(3), tokens(37), scalar_word(79)},
        {zero_words({5, 37}), zero_words({1})}, attributes);
  check("sum_shards", {weight({6, 3000})}, {weight({3000})});
}

INSTANTIATE_TEST_SUITE_P(Types, SixteenBitTest,
                         ::testing::Values(ElementType::kBfloat16, ElementType::kFloat16));

TEST(RoundingTest, TiesGoToEvenAndTheEdgesAreKept) {
  const auto rounded = [](ElementType type, const std::vector<float>& values) {
    const HostTensor input = floats({std::ssize(values)}, values);
    const HostTensor result = converted(run_kernel("convert", {input}, {converted(input, type)})[0],
                                        ElementType::kFloat32);
    return std::vector(result.all().begin(), result.all().end());
  };
  EXPECT_EQ(
      rounded(ElementType::kBfloat16, {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.01p-8F, 0x1.fffp127F}),
      (std::vector<float>{1, 1 + 0x1p-6F, 1 + 0x1p-7F, INFINITY}));
  EXPECT_EQ(rounded(ElementType::kFloat16, {1 + 0x1p-11F, 65519, -65520, 0x1p-25F, 0x3p-25F}),
            (std::vector<float>{1, 65504, -INFINITY, 0, 0x1p-23F}));
  EXPECT_TRUE(std::isnan(rounded(ElementType::kBfloat16, {std::bit_cast<float>(0x7f800001)})[0]));
}

TEST(GradientSumTest, TheLossScaleIsDividedOutBeforeRoundingAndFloatsAddUpToo) {
  const HostTensor input = floats({1, 1, 1}, {0.75F});
  const auto sum = [&](float gradient, std::vector<HostTensor> rest, const HostTensor& start) {
    rest.insert(rest.begin(), {floats({1, 1, 1}, {gradient}), input});
    return run_kernel("linear_weight_grad", rest, {start, zero_words({1})}, {{"writers", 1}});
  };
  const auto scaled = sum(0x1p30F, {scalar_word(1), floats({}, {0x1p29F})}, zero_words({1, 1}));
  EXPECT_EQ(from_fixed_point(scaled[0].all<int64_t>()[0]), 1.5);
  EXPECT_EQ(scaled[1].all<int64_t>()[0], 0);
  EXPECT_EQ(sum(2, {}, floats({1, 1}, {1}))[0].all()[0], 2.5);
  EXPECT_EQ(sum(INFINITY, {}, floats({1, 1}, {1}))[1].all<int64_t>()[0], 1);
}

}  // namespace
}  // namespace lockstep::testing

// A fused kernel gives the bits of the kernels that it replaces.
#include <gtest/gtest.h>

#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

class FusedTest : public ::testing::TestWithParam<ElementType> {
 protected:
  static HostTensor weight(const Shape& shape) {
    return converted(random_floats(shape), GetParam());
  }
  static HostTensor tokens(int64_t width) {
    return converted(random_floats({2, 40, width}, {37, 9}), GetParam());
  }
};

TEST_P(FusedTest, Linears) {
  const Tensors inputs = {tokens(96), weight({150, 96}), weight({7, 96}), weight({64, 96})};
  const Tensors outputs = {tokens(150), tokens(7), tokens(64)};
  const Tensors fused = run_kernel("linears", inputs, outputs, {{"grains", 2}});
  for (size_t index = 0; index < outputs.size(); ++index) {
    EXPECT_EQ(fused[index].bytes, run_kernel("linear", {inputs[0], inputs[index + 1]},
                                             {outputs[index]}, {{"grains", 2}})[0]
                                      .bytes);
  }
}

TEST_P(FusedTest, AddRmsNorm) {
  const Tensors inputs = {tokens(203), tokens(203), weight({203})};
  const HostTensor output = tokens(203);
  const Tensors fused = run_kernel("add_rms_norm", inputs, {output, output}, {{"epsilon", 1e-5}});
  const HostTensor sum = run_kernel("add", {inputs[0], inputs[1]}, {output})[0];
  EXPECT_EQ(fused[0].bytes, sum.bytes);
  EXPECT_EQ(fused[1].bytes,
            run_kernel("rms_norm", {sum, inputs[2]}, {output}, {{"epsilon", 1e-5}})[0].bytes);
}

TEST_P(FusedTest, SwigluAndItsGradients) {
  const HostTensor gate = tokens(37);
  const HostTensor up = tokens(37);
  const HostTensor gradient = tokens(37);
  const auto apply = [&](const char* kernel, const Tensors& inputs) {
    return run_kernel(kernel, inputs, {gate})[0];
  };
  const HostTensor activated = apply("silu", {gate});
  EXPECT_EQ(apply("swiglu", {gate, up}).bytes, apply("multiply", {activated, up}).bytes);
  const Tensors fused = run_kernel("swiglu_grad", {gate, up, gradient}, {gate, gate});
  EXPECT_EQ(fused[0].bytes, apply("silu_grad", {gate, apply("multiply", {gradient, up})}).bytes);
  EXPECT_EQ(fused[1].bytes, apply("multiply", {gradient, activated}).bytes);
}

INSTANTIATE_TEST_SUITE_P(Types, FusedTest,
                         ::testing::Values(ElementType::kFloat32, ElementType::kBfloat16,
                                           ElementType::kFloat16));

}  // namespace
}  // namespace lockstep::testing

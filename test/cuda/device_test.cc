// What the CUDA device has beyond the kernel suite.
#include <numeric>

#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cuda/back_end.h"
#include "test/cuda/gpu_runners.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

TEST(CudaDeviceTest, HasEveryKernelThatTheCompilerIsToldOf) {
  const Device& device = *gpu_with({1}).device;
  for (const auto& [name, kernel] : cpu::all_kernels()) {
    EXPECT_TRUE(device.has_kernel(name) && cuda::describe_kernels()->has_kernel(name)) << name;
  }
  EXPECT_FALSE(cuda::describe_kernels()->has_kernel("c_split"));
}

TEST(CudaDeviceTest, AnUploadsSourceIsFreeAtOnceAlthoughTheRingWrapsAround) {
  Gpu& gpu = gpu_with({1});
  constexpr size_t kPieceWords = 700'000;
  std::vector<uint32_t> piece(kPieceWords);
  std::vector<uint32_t> all(10 * kPieceWords);
  for (size_t first = 0; first < all.size(); first += kPieceWords) {
    std::iota(piece.begin(), piece.end(), first);
    ASSERT_OK(gpu.device->upload(Stream::kCompute, std::as_bytes(std::span(piece)),
                                 &gpu.arena[first * sizeof(uint32_t)]));
  }
  ASSERT_OK(gpu.device->download(Stream::kCompute, gpu.arena.data(),
                                 std::as_writable_bytes(std::span(all))));
  for (size_t index = 0; index < all.size(); ++index) {
    ASSERT_EQ(all[index], index);
  }
}

class CublasTest : public ::testing::TestWithParam<ElementType> {};

// On values whose sums are exact, every order gives one result.
TEST_P(CublasTest, FastNumericsComputeTheSameProducts) {
  const auto exact = [](const Shape& shape) {
    return converted(coarse(random_floats(shape)), GetParam());
  };
  const auto check = [](const char* kernel, const Tensors& inputs, const Tensors& outputs) {
    const KernelCall call = {.kernel = kernel, .attributes = {{"grains", 1}}};
    EXPECT_TRUE(run_on(gpu_with({.is_exact = false}), call, inputs, outputs)[0].bytes ==
                run_on(gpu_with({1}), call, inputs, outputs)[0].bytes)
        << kernel;
  };
  EXPECT_THAT(gpu_with({.is_exact = false}).device->description(),
              ::testing::HasSubstr("cuBLASLt"));
  for (const int64_t tokens : {1, 37}) {
    check("linear", {exact({2, tokens, 40}), exact({24, 40})}, {exact({2, tokens, 24})});
    check("linear_input_grad",
          {exact({1, tokens, 24}), exact({1, tokens, 8}), exact({24, 40}), exact({8, 40})},
          {blank({1, tokens, 40})});
    check("linear_weight_grad", {exact({2, tokens, 24}), exact({2, tokens, 40})},
          {coarse(random_floats({24, 40})), zero_words({1})});
  }
}

INSTANTIATE_TEST_SUITE_P(Types, CublasTest,
                         ::testing::Values(ElementType::kFloat32, ElementType::kBfloat16,
                                           ElementType::kFloat16));

}  // namespace
}  // namespace lockstep::testing

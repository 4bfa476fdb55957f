// The kernel suite, which every kind of device must pass. A test runs one kernel on all variants of
// the device that it is linked with, and insists that they give the same bits.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/device/kernel_call.h"

namespace lockstep::testing {

inline constexpr size_t kWorkspaceBytes = size_t{8} << 20;

struct HostTensor {
  ElementType type = ElementType::kFloat32;
  Shape shape;
  std::vector<int32_t> live;
  std::vector<std::byte> bytes;
  std::vector<int32_t> live_by_block;

  TensorView view() const;

  template <typename Element = float>
  std::span<Element> all() const {
    return std::span(view().as<Element>(), element_count(shape));
  }
  // By row, token and feature.
  template <typename Element = float>
  Element& at(int64_t row, int64_t token, int64_t feature = 0) const {
    return view().at<Element>(row, token)[feature];
  }
};

using Tensors = std::vector<HostTensor>;

struct Runner {
  std::string name;
  // The call has no tensors yet. Returns the outputs.
  std::function<Tensors(const KernelCall&, const Tensors& inputs, const Tensors& outputs)> run;
};

// Each test program defines these two. Tensor cores add 16-bit products in blocks, and attention
// and the head round their probabilities for them.
std::vector<Runner> all_runners(ElementType precision);
bool has_tensor_cores();
// It defines this too. Fewer random expressions are run where each must first be compiled.
int expressions_to_run();

// All NaN, so that a kernel that reads what it should not, or skips what it should write, shows.
HostTensor blank(const Shape& shape, std::vector<int32_t> live = {});
// Live elements are uniform in ±`range`. Each call gives other values.
HostTensor random_floats(const Shape& shape, std::vector<int32_t> live = {}, float range = 1);
HostTensor floats(const Shape& shape, const std::vector<float>& values);
HostTensor indices(const Shape& shape, const std::vector<int32_t>& values);
HostTensor zero_words(const Shape& shape);
HostTensor scalar_word(int64_t value);

HostTensor converted(const HostTensor& tensor, ElementType type);
// Rounded to eighths, so that sums of products are exact in any order.
HostTensor coarse(HostTensor tensor);

// The fixed tree, written plainly.
float tree(std::vector<float> level);

// `count` entries of one dimension.
HostTensor slice(const HostTensor& tensor, size_t dimension, int64_t first, int64_t count);

// The value of a fixed-point word.
double from_fixed_point(int64_t word);

// Returns the outputs. It fails the test if devices differ, or if any writes past a live count.
std::vector<HostTensor> run_kernel(const std::string& kernel, const std::vector<HostTensor>& inputs,
                                   const std::vector<HostTensor>& outputs,
                                   const std::vector<KernelAttribute>& attributes = {},
                                   int64_t shard_index = 0, int64_t shard_count = 1);

// The same for `rowwise`, or for `rowwise_weight_grad` if there is the attribute `fault_index`.
std::vector<HostTensor> run_expression(const rowwise::Expression& expression, const Tensors& inputs,
                                       const Tensors& outputs,
                                       const std::vector<KernelAttribute>& attributes = {},
                                       int64_t shard_index = 0);

// Checks each live element against expected(row, token, feature).
void expect_near(const HostTensor& actual, double tolerance,
                 const std::function<double(int64_t, int64_t, int64_t)>& expected);

}  // namespace lockstep::testing

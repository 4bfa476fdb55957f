#include "test/runtime/kernels/kernel_runner.h"

#include <cmath>
#include <random>

#include <gtest/gtest.h>

#include "common/numerics.h"
#include "runtime/device/named_kernels.h"
#include "runtime/device/rowwise_call.h"

namespace lockstep::testing {
namespace {

template <typename Element>
HostTensor filled(ElementType type, const Shape& shape, const std::vector<Element>& values) {
  EXPECT_EQ(std::ssize(values), element_count(shape));
  const auto bytes = std::as_bytes(std::span(values));
  return {type, shape, {}, {bytes.begin(), bytes.end()}};
}

void expect_dead_untouched(const HostTensor& before, HostTensor after) {
  const TensorView view = after.view();
  const int64_t size = element_bytes(view.type);
  for (int64_t index = 0; index < live_run_count(view); ++index) {
    const LiveRun run = live_run(view, index);
    std::copy_n(before.bytes.begin() + run.offset * size, run.count * size,
                after.bytes.begin() + run.offset * size);
  }
  EXPECT_TRUE(before.bytes == after.bytes) << "a kernel wrote past a live count";
}

Tensors run_everywhere(const KernelCall& call, const Tensors& inputs, const Tensors& outputs) {
  const bool is_narrow = !inputs.empty() && element_bytes(inputs.front().type) == 2;
  Tensors first;
  for (const Runner& runner :
       all_runners(is_narrow ? inputs.front().type : ElementType::kFloat32)) {
    const Tensors results = runner.run(call, inputs, outputs);
    first = first.empty() ? results : first;
    for (size_t index = 0; index < results.size(); ++index) {
      EXPECT_TRUE(results[index].bytes == first[index].bytes)
          << call.kernel << ", output " << index << ", differs on " << runner.name;
      expect_dead_untouched(outputs[index], results[index]);
    }
  }
  return first;
}

}  // namespace

TensorView HostTensor::view() const {
  return {const_cast<std::byte*>(bytes.data()), type, shape, live.empty() ? nullptr : live.data(),
          live_by_block.empty() ? nullptr : live_by_block.data()};
}

HostTensor blank(const Shape& shape, std::vector<int32_t> live) {
  HostTensor tensor = floats(shape, std::vector<float>(element_count(shape), NAN));
  tensor.live = std::move(live);
  return tensor;
}

HostTensor random_floats(const Shape& shape, std::vector<int32_t> live, float range) {
  static std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  HostTensor tensor = blank(shape, std::move(live));
  for (int64_t index = 0; index < live_run_count(tensor.view()); ++index) {
    const LiveRun run = live_run(tensor.view(), index);
    std::ranges::generate(tensor.all().subspan(run.offset, run.count), [&] {
      return std::uniform_real_distribution<float>(-range, range)(generator);
    });
  }
  return tensor;
}

HostTensor floats(const Shape& shape, const std::vector<float>& values) {
  return filled(ElementType::kFloat32, shape, values);
}

HostTensor indices(const Shape& shape, const std::vector<int32_t>& values) {
  return filled(ElementType::kInt32, shape, values);
}

HostTensor zero_words(const Shape& shape) {
  return filled(ElementType::kInt64, shape, std::vector<int64_t>(element_count(shape)));
}

HostTensor scalar_word(int64_t value) { return filled<int64_t>(ElementType::kInt64, {}, {value}); }

HostTensor converted(const HostTensor& tensor, ElementType type) {
  const int64_t count = element_count(tensor.shape);
  std::vector<float> values(count);
  widen(tensor.type, tensor.bytes.data(), count, values.data());
  HostTensor result = {type, tensor.shape, tensor.live,
                       std::vector<std::byte>(count * element_bytes(type))};
  narrow(values.data(), count, type, result.bytes.data());
  return result;
}

HostTensor coarse(HostTensor tensor) {
  for (float& value : tensor.all()) {
    value = std::round(value * 8) / 8;
  }
  return tensor;
}

float tree(std::vector<float> level) {
  while (level.size() > 1) {
    std::vector<float> next;
    for (size_t left = 0; left < level.size(); left += 2) {
      next.push_back(left + 1 < level.size() ? level[left] + level[left + 1] : level[left]);
    }
    level = next;
  }
  return level.front();
}

HostTensor slice(const HostTensor& tensor, size_t dimension, int64_t first, int64_t count) {
  HostTensor part = {tensor.type, tensor.shape, tensor.live, {}};
  part.shape[dimension] = count;
  const int64_t inner =
      element_bytes(tensor.type) *
      element_count(Shape(tensor.shape.begin() + dimension + 1, tensor.shape.end()));
  for (auto at = tensor.bytes.begin(); at != tensor.bytes.end();
       at += inner * tensor.shape[dimension]) {
    part.bytes.insert(part.bytes.end(), at + first * inner, at + (first + count) * inner);
  }
  if (dimension == 0 && !tensor.live.empty()) {
    part.live = {tensor.live.begin() + first, tensor.live.begin() + first + count};
  }
  return part;
}

double from_fixed_point(int64_t word) { return std::ldexp(word, -kFixedPointBits); }

std::vector<HostTensor> run_kernel(const std::string& kernel, const std::vector<HostTensor>& inputs,
                                   const std::vector<HostTensor>& outputs,
                                   const std::vector<KernelAttribute>& attributes,
                                   int64_t shard_index, int64_t shard_count) {
  KernelCall call = {kernel, {}, {}, attributes, {}, shard_index, shard_count};
  std::ranges::transform(inputs, std::back_inserter(call.inputs), &HostTensor::view);
  std::ranges::transform(outputs, std::back_inserter(call.outputs), &HostTensor::view);
  NamedKernels().spell_out(call);
  const auto reshaped = [](Tensors tensors, const std::vector<TensorView>& views) {
    for (size_t index = 0; index < tensors.size(); ++index) {
      tensors[index].shape = views[index].shape;
    }
    return tensors;
  };
  const Tensors given = reshaped(inputs, std::exchange(call.inputs, {}));
  const Tensors wanted = reshaped(outputs, std::exchange(call.outputs, {}));
  Tensors results = run_everywhere(call, given, wanted);
  for (size_t index = 0; index < results.size(); ++index) {
    results[index].shape = outputs[index].shape;
  }
  return results;
}

std::vector<HostTensor> run_expression(const rowwise::Expression& expression, const Tensors& inputs,
                                       const Tensors& outputs,
                                       const std::vector<KernelAttribute>& attributes,
                                       int64_t shard_index) {
  KernelCall call = {.attributes = attributes,
                     .shard_index = shard_index,
                     .shard_count = shard_index + 1,
                     .expression = std::make_shared<rowwise::Expression>(expression)};
  call.kernel = call.has("fault_index") ? kRowwiseWeightGrad : kRowwise;
  return run_everywhere(call, inputs, outputs);
}

void expect_near(const HostTensor& actual, double tolerance,
                 const std::function<double(int64_t, int64_t, int64_t)>& expected) {
  const TensorView view = actual.view();
  for (int64_t row = 0; row < view.rows(); ++row) {
    for (int64_t token = 0; token < view.live_tokens(row); ++token) {
      for (int64_t feature = 0; feature < view.width(); ++feature) {
        const double value = view.type == ElementType::kInt64
                                 ? from_fixed_point(view.at<int64_t>(row, token)[feature])
                                 : view.at(row, token)[feature];
        ASSERT_NEAR(value, expected(row, token, feature), tolerance)
            << "at " << row << ", " << token << ", " << feature;
      }
    }
  }
}

}  // namespace lockstep::testing

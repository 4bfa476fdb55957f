// The kernel suite on the CUDA back end: on the reference kernels, and in 16 bits on the GPU's best
// kernels too. Emulated GPUs differ in the order of their threads.
#include "test/cuda/gpu_runners.h"

#include <iostream>
#include <map>
#include <sstream>

#include "common/check.h"
#include "common/numerics.h"
#include "runtime/cuda/back_end.h"
#include "test/cuda/expressions_wanted.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

constexpr int kSkipped = 77;
constexpr std::byte kGuard{0xff};

class GpuEnvironment : public ::testing::Environment {
  void SetUp() override {
    const auto back_end = cuda::load_back_end();
    const absl::StatusOr<int> count = back_end.ok() ? (*back_end)->count_gpus() : back_end.status();
    if (!count.ok()) {
      std::cout << "Skipped, as " << count.status().message() << ".\n" << std::flush;
      std::_Exit(kSkipped);
    }
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): this is how GoogleTest takes one.
const auto* const kEnvironment = ::testing::AddGlobalTestEnvironment(new GpuEnvironment);

cuda::BackEnd& back_end() { return *cuda::load_back_end().value(); }

}  // namespace

bool is_emulated() { return back_end().describe(0).value().name == "emulated"; }

Gpu& gpu_with(const GpuChoice& choice) {
  // Never destroyed, as CUDA may be gone by then.
  static auto& gpus = *new std::map<GpuChoice, Gpu>;
  Gpu& gpu = gpus[choice];
  if (!gpu.device) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the tests have one thread.
    setenv("LOCKSTEP_CUDA_KERNELS", choice.kernels.c_str(), 1);
    const std::ostringstream warnings;
    std::streambuf* const usual = std::cerr.rdbuf(warnings.rdbuf());
    auto device = back_end().make_device(
        {choice.index % back_end().count_gpus().value(), choice.precision, choice.is_exact});
    std::cerr.rdbuf(usual);
    // Kernels that gave way at start-up would otherwise pass every test.
    EXPECT_EQ(warnings.str(), "");
    gpu.device = std::move(device).value();
    const size_t bytes = size_t{is_emulated() ? 32U : 640U} << 20;
    gpu.arena = {gpu.device->allocate_arena(bytes).value(), bytes};
  }
  return gpu;
}

// Every tensor lies between NaNs, and only the outputs and the workspace may change.
Tensors run_on(Gpu& gpu, KernelCall call, const Tensors& inputs, Tensors outputs) {
  std::vector<std::byte> image;
  const auto place = [&](size_t bytes) {
    const size_t offset = round_up(image.size(), kBufferAlignment) + kBufferAlignment;
    image.resize(offset + bytes + kBufferAlignment, kGuard);
    return offset;
  };
  const auto add = [&](const HostTensor& tensor) {
    const size_t offset = place(tensor.bytes.size());
    std::ranges::copy(tensor.bytes, image.begin() + offset);
    TensorView view = tensor.view();
    view.data = gpu.arena.data() + offset;
    return view;
  };
  std::ranges::transform(inputs, std::back_inserter(call.inputs), add);
  std::ranges::transform(outputs, std::back_inserter(call.outputs), add);
  const size_t workspace = place(kWorkspaceBytes);
  LOCKSTEP_CHECK(image.size() <= gpu.arena.size());
  call.workspace = gpu.arena.subspan(workspace, kWorkspaceBytes);

  std::vector<std::byte> after(workspace);
  EXPECT_EQ(gpu.device->upload(Stream::kCompute, image, gpu.arena.data()), absl::OkStatus());
  EXPECT_EQ(gpu.device->launch(Stream::kCompute, call), absl::OkStatus());
  EXPECT_EQ(gpu.device->download(Stream::kCompute, gpu.arena.data(), after), absl::OkStatus());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ptrdiff_t offset = call.outputs[index].data - gpu.arena.data();
    std::copy_n(after.begin() + offset, outputs[index].bytes.size(), outputs[index].bytes.begin());
    std::ranges::copy(outputs[index].bytes, image.begin() + offset);
  }
  EXPECT_TRUE(std::equal(after.begin(), after.end(), image.begin()))
      << call.kernel << " wrote outside its outputs";
  return outputs;
}

bool has_tensor_cores() { return true; }

int expressions_to_run() { return expressions_wanted(60); }

std::vector<Runner> all_runners(ElementType precision) {
  std::vector<Runner> runners;
  const auto add = [&](const GpuChoice& choice) {
    Gpu& gpu = gpu_with(choice);
    runners.push_back({absl::StrCat("GPU ", choice.index, ", ", gpu.device->description()),
                       std::bind_front(run_on, std::ref(gpu))});
  };
  const int orders = is_emulated() ? 3 : 1;
  for (int index = 0; index < orders; ++index) {
    const bool is_wide = precision == ElementType::kFloat32;
    if (is_wide || index + 1 == orders) {
      add({index});
    }
    if (!is_wide) {
      add({kFirstHopper + index, precision, true, ""});
    }
  }
  return runners;
}

}  // namespace lockstep::testing

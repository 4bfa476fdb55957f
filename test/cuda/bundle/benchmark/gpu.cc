#include "test/cuda/bundle/benchmark/gpu.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>

#include "absl/strings/str_format.h"

namespace lockstep::benchmark {
namespace {

constexpr int64_t kPinnedBytes = int64_t{8} << 20;

template <typename Word>
void compare_words(const std::array<std::byte*, 2>& sides, int64_t first, int64_t count,
                   bool is_float, Difference& difference) {
  const auto* expected = reinterpret_cast<const Word*>(sides[0]);
  const auto* found = reinterpret_cast<const Word*>(sides[1]);
  if (is_float) {
    difference.unwritten += std::count(expected, expected + count, static_cast<Word>(-1));
  }
  if (std::equal(expected, expected + count, found)) {
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    if (expected[index] != found[index] && difference.count++ == 0) {
      difference.first = absl::StrFormat("element %d is %#x, not %#x", first + index, found[index],
                                         expected[index]);
    }
  }
}

}  // namespace

void stop(const std::string& message) {
  std::cout << std::flush;
  std::cerr << message << "\n";
  std::_Exit(1);
}

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    stop(absl::StrCat("CUDA failed: ", cudaGetErrorString(result), "."));
  }
}

Gpu::Gpu(const std::string& variant, int multiprocessors) {
  check(cudaSetDevice(0));
  check(cudaGetDeviceProperties(&properties_, 0));
  check(cudaStreamCreateWithPriority(&queue_.stream, cudaStreamNonBlocking, 0));
  check(cudaMalloc(reinterpret_cast<void**>(&queue_.scratch), kGpuScratchBytes));
  check(cudaMemsetAsync(queue_.scratch, 0, kGpuScratchBytes, queue_.stream));
  for (std::byte*& pinned : pinned_) {
    check(cudaHostAlloc(reinterpret_cast<void**>(&pinned), kPinnedBytes, cudaHostAllocDefault));
  }
  queue_.variant = variant;
  queue_.multiprocessors =
      multiprocessors > 0 ? multiprocessors : std::max(properties_.multiProcessorCount, 1);
  for (const auto family : {cuda::attention_kernels, cuda::head_kernels, cuda::linear_kernels}) {
    kernels_.merge(family());
  }
  rowwise_.emplace(properties_);
}

bool Gpu::has_hopper_kernels() const {
  constexpr int kHopperGeneration = 9;
  return properties_.major == kHopperGeneration && !cuda::tile_variants().empty();
}

TensorView Gpu::allocate(ElementType type, const Shape& shape) {
  TensorView tensor = {nullptr, type, shape};
  check(cudaMalloc(&tensors_.emplace_back(), tensor.bytes()));
  tensor.data = static_cast<std::byte*>(tensors_.back());
  return tensor;
}

TensorView Gpu::upload(ElementType type, const Shape& shape, std::span<const std::byte> bytes) {
  TensorView tensor = allocate(type, shape);
  int64_t done = std::min<int64_t>(std::ssize(bytes), tensor.bytes());
  if (done > kPinnedBytes) {
    stop("A pattern is too long to upload.");
  }
  std::memcpy(pinned_[0], bytes.data(), done);
  check(cudaMemcpyAsync(tensor.data, pinned_[0], done, cudaMemcpyDefault, queue_.stream));
  for (; done < tensor.bytes(); done *= 2) {
    check(cudaMemcpyAsync(tensor.data + done, tensor.data, std::min(done, tensor.bytes() - done),
                          cudaMemcpyDefault, queue_.stream));
  }
  wait();
  return tensor;
}

void Gpu::set_bytes(const TensorView& tensor, int value) {
  check(cudaMemsetAsync(tensor.data, value, tensor.bytes(), queue_.stream));
}

void Gpu::copy(const TensorView& source, const TensorView& destination) {
  check(cudaMemcpyAsync(destination.data, source.data, source.bytes(), cudaMemcpyDefault,
                        queue_.stream));
}

void Gpu::download_piece(const TensorView& tensor, int64_t offset, int64_t bytes,
                         std::byte* pinned) {
  check(cudaMemcpyAsync(pinned, tensor.data + offset, bytes, cudaMemcpyDefault, queue_.stream));
  wait();
}

std::vector<std::byte> Gpu::download(const TensorView& tensor) {
  std::vector<std::byte> all;
  for (int64_t offset = 0; offset < tensor.bytes(); offset += kPinnedBytes) {
    const int64_t bytes = std::min(kPinnedBytes, tensor.bytes() - offset);
    download_piece(tensor, offset, bytes, pinned_[0]);
    all.insert(all.end(), pinned_[0], pinned_[0] + bytes);
  }
  return all;
}

Difference Gpu::compare(const TensorView& expected, const TensorView& found) {
  const int64_t size = element_bytes(expected.type);
  const auto compare_piece = size == 2   ? compare_words<uint16_t>
                             : size == 4 ? compare_words<uint32_t>
                                         : compare_words<uint64_t>;
  Difference difference;
  for (int64_t offset = 0; offset < expected.bytes(); offset += kPinnedBytes) {
    const int64_t bytes = std::min(kPinnedBytes, expected.bytes() - offset);
    download_piece(expected, offset, bytes, pinned_[0]);
    download_piece(found, offset, bytes, pinned_[1]);
    compare_piece(pinned_, offset / size, bytes / size, expected.type != ElementType::kInt64,
                  difference);
  }
  return difference;
}

void Gpu::free_tensors() {
  wait();
  for (void* tensor : std::exchange(tensors_, {})) {
    check(cudaFree(tensor));
  }
}

bool Gpu::try_to_multiply(cuda::Queue& queue, const cuda::Product& product) {
  if (!cublas_) {
    auto made = cuda::CublasProducts::create();
    if (!made.ok()) {
      stop(std::string(made.status().message()));
    }
    cublas_ = *std::move(made);
  }
  const bool is_taken = cublas_->try_to_multiply(queue, product);
  ++(is_taken ? products_taken_ : products_declined_);
  return is_taken;
}

bool Gpu::launch(Path path, const KernelCall& call) {
  queue_.uses_hopper = path == Path::kHopper;
  queue_.library = path == Path::kCublas ? this : nullptr;
  products_taken_ = 0;
  products_declined_ = 0;
  if (!cuda::RowwiseKernels::has(call.kernel)) {
    kernels_.at(call.kernel)(queue_, call);
  } else if (const absl::Status status = rowwise_->launch(queue_, call); !status.ok()) {
    stop(std::string(status.message()));
  }
  if (!queue_.error.empty()) {
    stop(absl::StrCat(call.kernel, " failed: ", queue_.error, "."));
  }
  return path != Path::kCublas || (products_taken_ > 0 && products_declined_ == 0);
}

void Gpu::wait() const { check(cudaStreamSynchronize(queue_.stream)); }

double Gpu::seconds_of(const std::function<void()>& work) const {
  constexpr double kBatchSeconds = 0.01;
  constexpr double kEnoughSeconds = 0.15;
  constexpr size_t kMostBatches = 5;
  const auto time_batch = [&](int calls) {
    wait();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) {
      work();
    }
    wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  };
  const int calls = static_cast<int>(std::clamp(kBatchSeconds / time_batch(1), 1.0, 1000.0));
  std::vector<double> times;
  for (double spent = 0; spent < kEnoughSeconds && times.size() < kMostBatches;) {
    spent += calls * times.emplace_back(time_batch(calls));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace lockstep::benchmark

#pragma once

#include <array>
#include <mutex>
#include <span>

#include "runtime/cuda/status.h"

namespace lockstep::cuda {

// Copies between the host and the current GPU through a ring of pinned memory. An upload waits only
// if the GPU is a whole ring behind, so the host prepares micro-batches well ahead of their use.
class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  absl::Status allocate();

  absl::Status upload(cudaStream_t stream, std::span<const std::byte> source,
                      std::byte* destination);
  absl::Status download(cudaStream_t stream, const std::byte* source,
                        std::span<std::byte> destination);

 private:
  static constexpr size_t kSegmentBytes = size_t{4} << 20;
  static constexpr size_t kSegments = 4;

  absl::StatusOr<std::byte*> take(cudaStream_t stream, size_t bytes);

  std::mutex mutex_;
  std::byte* ring_ = nullptr;
  // Each follows the last copy of its segment, which all went to one stream.
  std::array<cudaEvent_t, kSegments> drained_{};
  cudaStream_t stream_ = nullptr;
  size_t segment_ = 0;
  size_t used_ = 0;
};

}  // namespace lockstep::cuda

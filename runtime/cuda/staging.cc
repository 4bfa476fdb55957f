#include "runtime/cuda/staging.h"

#include <algorithm>

#include "common/numerics.h"

namespace lockstep::cuda {

Staging::~Staging() {
  for (cudaEvent_t event : drained_) {
    ignore(event != nullptr ? cudaEventDestroy(event) : cudaSuccess);
  }
  ignore(ring_ != nullptr ? cudaFreeHost(ring_) : cudaSuccess);
}

absl::Status Staging::allocate() {
  RETURN_IF_FAILED(cudaHostAlloc, reinterpret_cast<void**>(&ring_), kSegments * kSegmentBytes,
                   cudaHostAllocDefault);
  for (cudaEvent_t& event : drained_) {
    RETURN_IF_FAILED(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
  }
  return absl::OkStatus();
}

absl::Status Staging::upload(cudaStream_t stream, std::span<const std::byte> source,
                             std::byte* destination) {
  const std::lock_guard lock(mutex_);
  for (size_t done = 0; done < source.size(); done += kSegmentBytes) {
    const size_t bytes = std::min(kSegmentBytes, source.size() - done);
    ASSIGN_OR_RETURN(std::byte* const pinned, take(stream, bytes));
    std::ranges::copy(source.subspan(done, bytes), pinned);
    RETURN_IF_FAILED(cudaMemcpyAsync, destination + done, pinned, bytes, cudaMemcpyHostToDevice,
                     stream);
  }
  return absl::OkStatus();
}

absl::Status Staging::download(cudaStream_t stream, const std::byte* source,
                               std::span<std::byte> destination) {
  const std::lock_guard lock(mutex_);
  for (size_t done = 0; done < destination.size(); done += kSegmentBytes) {
    const size_t bytes = std::min(kSegmentBytes, destination.size() - done);
    ASSIGN_OR_RETURN(std::byte* const pinned, take(stream, bytes));
    RETURN_IF_FAILED(cudaMemcpyAsync, pinned, source + done, bytes, cudaMemcpyDeviceToHost, stream);
    RETURN_IF_FAILED(cudaStreamSynchronize, stream);
    std::copy_n(pinned, bytes, destination.data() + done);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> Staging::take(cudaStream_t stream, size_t bytes) {
  if (used_ > 0 && (used_ + bytes > kSegmentBytes || stream != stream_)) {
    RETURN_IF_FAILED(cudaEventRecord, drained_[segment_], stream_);
    segment_ = (segment_ + 1) % kSegments;
    used_ = 0;
    RETURN_IF_FAILED(cudaEventSynchronize, drained_[segment_]);
  }
  stream_ = stream;
  return ring_ + segment_ * kSegmentBytes +
         std::exchange(used_, used_ + round_up(bytes, kBufferAlignment));
}

}  // namespace lockstep::cuda

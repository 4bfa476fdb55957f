#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include <sys/mman.h>

#include "common/check.h"
#include "runtime/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

absl::Status no_room_for(int64_t bytes) {
  return failure("could not allocate the ", bytes,
                 " bytes that a rank needs.\n  Raise the limit on ",
                 "memory (`ulimit -v`, or the scheduler's), lower per_device_train_batch_size, ",
                 "max_seq_len or the data ranks, or set recompute.");
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options)
      : workers_(*options.primitives, options.threads, options.has_own_cores) {}

  ~CpuDevice() override {
    if (!arena_.empty()) {
      munmap(arena_.data(), arena_.size());
    }
  }

  absl::StatusOr<std::byte*> allocate_arena(int64_t bytes) override {
    LOCKSTEP_CHECK(arena_.empty());
    const size_t size = std::max<int64_t>(bytes, 1);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      return no_room_for(bytes);
    }
    // Matrix products walk down columns, which touches a new small page at every step.
    madvise(memory, size, MADV_HUGEPAGE);
    arena_ = {static_cast<std::byte*>(memory), size};
    // A machine that lacks the pages should say so now, not at the step that first touches them.
    // Kernels before 5.14 do not know the request.
    if (madvise(memory, size, MADV_POPULATE_WRITE) != 0 && errno != EINVAL) {
      return no_room_for(bytes);
    }
    return arena_.data();
  }

  absl::Status upload(Stream stream, std::span<const std::byte> source,
                      std::byte* destination) override {
    return copy(stream, source, destination);
  }

  absl::Status download(Stream stream, const std::byte* source,
                        std::span<std::byte> destination) override {
    return copy(stream, {source, destination.size()}, destination.data());
  }

  absl::Status copy(Stream /*stream*/, std::span<const std::byte> source,
                    std::byte* destination) override {
    std::ranges::copy(source, destination);
    return absl::OkStatus();
  }

  bool has_kernel(const std::string& name) const override { return kernels_.contains(name); }

  absl::Status launch(Stream stream, const KernelCall& call) override {
    const auto found = kernels_.find(call.kernel);
    if (found == kernels_.end()) {
      return failure("the CPU device has no kernel named ", call.kernel, ".");
    }
    found->second(workers_for(stream), call);
    return absl::OkStatus();
  }

  // No work is ever pending, so every event has passed by the time that it is recorded.
  absl::StatusOr<Event> record(Stream /*stream*/) override { return Event{}; }
  absl::Status wait(Stream /*stream*/, Event /*event*/) override { return absl::OkStatus(); }
  absl::Status synchronize(Stream /*stream*/) override { return absl::OkStatus(); }

  std::string description() const override {
    return absl::StrCat("cpu (", workers_.primitives().name, ")");
  }

 private:
  Workers& workers_for(Stream stream) {
    if (stream == Stream::kCompute) {
      return workers_;
    }
    std::optional<Workers>& own = other_workers_[static_cast<int>(stream)];
    return own ? *own : own.emplace(workers_.primitives(), 1, false);
  }

  const KernelTable kernels_ = all_kernels();
  Workers workers_;
  std::array<std::optional<Workers>, kStreamCount> other_workers_;
  std::span<std::byte> arena_;
};

}  // namespace

KernelTable all_kernels() {
  KernelTable table;
  for (const auto family : {attention_kernels, elementwise_kernels, expert_kernels, head_kernels,
                            linear_kernels, lookup_kernels, movement_kernels, optimizer_kernels,
                            rotary_kernels, rowwise_kernels, sampling_kernels}) {
    table.merge(family());
  }
  return table;
}

std::unique_ptr<Device> make_device(const DeviceOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace lockstep::cpu

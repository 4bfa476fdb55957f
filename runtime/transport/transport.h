// Moves bytes between ranks, under NCCL's rules: a send is not buffered, there are no tags, and
// transfers that must advance together go in one call. All arithmetic stays in kernels.
#pragma once

#include <span>

#include "runtime/device/device.h"

namespace lockstep {

struct Transfer {
  int peer = 0;
  std::span<std::byte> bytes;  // Device memory.
};

// Transfers on different channels never meet, as if each had a communicator of its own.
inline constexpr int kChannelCount = 3;
constexpr int channel_of(Stream stream) {
  return stream <= Stream::kCommunication ? 0 : stream == Stream::kState ? 1 : 2;
}

// One rank's end. Each stream may be used by a thread of its own.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;

  // Queues the transfers on `stream`. Each pairs with the next opposite transfer of its peer on the
  // same channel, which must have the same size. A peer may be this rank, and may repeat.
  virtual absl::Status exchange(Stream stream, std::span<const Transfer> sends,
                                std::span<const Transfer> receives) = 0;

  // Makes every rank's current and later exchanges fail with `cause`, so that none waits for ever.
  virtual void abort(const absl::Status& cause) = 0;
};

}  // namespace lockstep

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

// One rank's end.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;

  // Queues the transfers on `stream`. Each pairs with its peer's next opposite transfer, which must
  // have the same size. A peer, which may be this rank, appears at most once in each list.
  virtual absl::Status exchange(Stream stream, std::span<const Transfer> sends,
                                std::span<const Transfer> receives) = 0;

  // Makes every rank's current and later exchanges fail with `cause`, so that none waits for ever.
  virtual void abort(const absl::Status& cause) = 0;
};

}  // namespace lockstep

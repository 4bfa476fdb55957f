#pragma once

#include <memory>

#include "runtime/cpu/simd/primitives.h"
#include "runtime/device/device.h"

namespace lockstep::cpu {

struct DeviceOptions {
  const Primitives* primitives = nullptr;
  int threads = 1;
  // Whether the threads of all ranks together have a core each.
  bool has_own_cores = false;
};

// Its streams run each piece of work at once, on the calling thread. The compute stream also
// has the device's pool.
std::unique_ptr<Device> make_device(const DeviceOptions& options);

}  // namespace lockstep::cpu

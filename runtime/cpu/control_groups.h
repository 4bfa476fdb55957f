// The limits that a container, a scheduler or systemd has put on this process. Each is the tightest
// of its own control group and all above it, in either version of those. INT64_MAX means none.
#pragma once

#include <cstdint>

namespace lockstep::cpu {

int64_t memory_limit_bytes();
// Rounded up.
int64_t quota_in_cores();

}  // namespace lockstep::cpu

#include "runtime/cpu/machine.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#include <sched.h>
#include <unistd.h>

#include "common/numerics.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

std::ifstream control_file(const std::string& name) {
  return std::ifstream("/sys/fs/cgroup/" + name);
}

// A missing file, "max" and -1 all mean that there is no limit.
int64_t read_limit(std::istream&& file) {
  int64_t limit = 0;
  return file >> limit && limit > 0 ? limit : kUnlimited;
}

// Version 2 of control groups keeps quota and period in one file, and version 1 in two.
int64_t quota_in_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(control_file("cpu.max") >> quota >> period)) {
    control_file("cpu/cpu.cfs_quota_us") >> quota;
    control_file("cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? divide_up(quota, period) : kUnlimited;
}

}  // namespace

int host_cores() {
  const int64_t cores = std::max(1U, std::thread::hardware_concurrency());
  return static_cast<int>(std::min(cores, quota_in_cores()));
}

int available_cores() {
  cpu_set_t allowed;
  const bool is_known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  return is_known ? std::min(CPU_COUNT(&allowed), host_cores()) : host_cores();
}

int64_t available_memory_bytes() {
  return std::min({sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                   read_limit(control_file("memory.max")),
                   read_limit(control_file("memory/memory.limit_in_bytes"))});
}

}  // namespace lockstep::cpu

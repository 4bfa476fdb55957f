#include "runtime/cpu/control_groups.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "common/numerics.h"

namespace lockstep::cpu {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& names, const std::string& name) {
  return absl::StrContains("," + names + ",", "," + name + ",");
}

// A line is "NUMBER:CONTROLLERS:PATH". Version 2 has one line, with no controller.
fs::path own_group(const std::string& controller) {
  std::ifstream lines("/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && lists(fields[1], controller)) {
      return fields[2];
    }
  }
  return {};
}

// A container mounts its own group as `folder`, and `top` is then that group's path on the host.
void add_groups(fs::path folder, const fs::path& top, const fs::path& group,
                std::vector<fs::path>& folders) {
  folders.push_back(folder);
  for (const fs::path& name : group.lexically_relative(top)) {
    if (name == "..") {
      return;
    }
    folders.push_back(folder /= name);
  }
}

// A line is "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS".
std::vector<fs::path> find_groups(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines("/proc/self/mountinfo");
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    const std::string type = fields.size() >= 10 ? fields.end()[-3] : "";
    if (type == "cgroup2" || (type == "cgroup" && lists(fields.back(), controller))) {
      add_groups(fields[4], fields[3], own_group(type == "cgroup" ? controller : ""), folders);
    }
  }
  return folders;
}

// A missing file, "max" and -1 all mean that there is no limit.
int64_t read_limit(const fs::path& file) {
  int64_t limit = 0;
  return std::ifstream(file) >> limit && limit > 0 ? limit : INT64_MAX;
}

// Version 2 keeps quota and period in one file, and version 1 in two.
int64_t read_quota(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

}  // namespace

int64_t memory_limit_bytes() {
  int64_t limit = INT64_MAX;
  for (const fs::path& folder : find_groups("memory")) {
    limit = std::min(
        {limit, read_limit(folder / "memory.max"), read_limit(folder / "memory.limit_in_bytes")});
  }
  return limit;
}

int64_t quota_in_cores() {
  int64_t cores = INT64_MAX;
  for (const fs::path& folder : find_groups("cpu")) {
    cores = std::min(cores, read_quota(folder));
  }
  return cores;
}

}  // namespace lockstep::cpu

// Turns a job as it is written, in any tool's spelling, into settings under our own names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/job/settings.h"

namespace lockstep {

// What is wrong with a job's keys, so that one refusal can list it all.
class Faults {
 public:
  void add(const absl::Status& status);
  // Nobody reads more than a screen of them, so the search for more may stop.
  bool is_full() const;
  absl::Status status() const;

 private:
  std::vector<std::string> messages_;
};

// A setting whose value is null stands for the removal of its key.
struct Reading {
  Settings settings;
  Faults faults;
};

// A job file, and the `--key value` arguments that followed it.
absl::StatusOr<Reading> read_written_job(const std::filesystem::path& file,
                                         const std::vector<std::string>& arguments);

// The arguments alone.
Reading read_arguments(const std::vector<std::string>& arguments);

}  // namespace lockstep

// Disk space for what would not fit in memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "common/status.h"

namespace lockstep {

// It has no name, so its space comes back however the process ends.
class TemporaryFile {
 public:
  // In $TMPDIR, else in /var/tmp: /tmp is often held in memory.
  static absl::StatusOr<std::unique_ptr<TemporaryFile>> create();

  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  absl::Status append(const void* source, int64_t count);
  absl::Status flush();

  // Reads exactly `count` of the bytes that were flushed. Threads may do so at once.
  absl::Status read_at(int64_t offset, void* destination, int64_t count) const;

 private:
  TemporaryFile(std::string folder, int descriptor)
      : folder_(std::move(folder)), descriptor_(descriptor) {}

  std::string folder_;
  int descriptor_;
  std::string buffer_;
};

}  // namespace lockstep

// A memory-mapped file that leaves no pages resident in the process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "common/status.h"

namespace lockstep {

// It holds no descriptor, so thousands may be open at once.
class MappedFile {
 public:
  // Anything but a readable regular file is refused.
  static absl::StatusOr<std::unique_ptr<MappedFile>> open(const std::filesystem::path& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& name() const { return name_; }
  int64_t size() const { return size_; }

  // Copies bytes out, and releases their pages. Threads may do so at once.
  absl::Status read_at(int64_t offset, void* destination, int64_t count) const;

 private:
  MappedFile(std::string name, char* bytes, int64_t size)
      : name_(std::move(name)), bytes_(bytes), size_(size) {}

  std::string name_;
  char* bytes_;  // Null if the file is empty.
  int64_t size_;
};

}  // namespace lockstep

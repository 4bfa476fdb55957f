// Finds where the entries of a zip file lie, so that they can be read in place.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "common/status.h"
#include "runtime/io/descriptor.h"

namespace lockstep {

struct ByteRange {
  int64_t offset = 0;
  int64_t size = 0;
};

class ZipArchive {
 public:
  struct Entry {
    uint64_t header_offset = 0;
    uint64_t size = 0;
    bool is_plain = true;  // Neither compressed nor encrypted.
  };

  // Reads the directory. `file` must outlive the archive, and messages call it `name`.
  static absl::StatusOr<ZipArchive> open(const InputFile& file, const std::string& name);

  const std::map<std::string, Entry>& entries() const { return entries_; }

  // The range lies inside the file. Refuses an entry that is missing or not plain.
  absl::StatusOr<ByteRange> locate(const std::string& entry_name) const;

  absl::StatusOr<std::string> read(const std::string& entry_name, int64_t most_bytes) const;

 private:
  ZipArchive(const InputFile& file, std::string name) : file_(&file), name_(std::move(name)) {}

  absl::Status damaged(const std::string& problem) const;
  absl::StatusOr<std::string> read_range(uint64_t offset, uint64_t size) const;

  const InputFile* file_;
  std::string name_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, uint64_t> starts_;  // Of the bytes of the entries that were found.
};

}  // namespace lockstep

// Open files that are read and written at offsets, so that threads can share them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "common/status.h"

namespace lockstep {

// What errno means, in words.
std::string system_error_text();

class InputFile {
 public:
  // A missing or unreadable file, or a folder, is refused.
  static absl::StatusOr<InputFile> open(const std::filesystem::path& path);

  InputFile(InputFile&& other) noexcept;
  ~InputFile();

  // The size when it was opened. A pipe has size 0.
  int64_t size() const { return size_; }

  // Reads exactly `count` bytes.
  absl::Status read_at(int64_t offset, void* destination, int64_t count) const;

  // Reads to the end. This works on pipes too.
  absl::StatusOr<std::string> read_all();

 private:
  InputFile(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
  int64_t size_ = 0;
};

// A file that is written under a temporary name, and appears whole or not at all.
class PendingFile {
 public:
  // The folder must exist.
  static absl::StatusOr<std::unique_ptr<PendingFile>> create(const std::filesystem::path& path);

  // Lets another process write to the file that `temporary` names. Its commit() only flushes.
  static absl::StatusOr<std::unique_ptr<PendingFile>> join(const std::filesystem::path& temporary);

  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  // Removes the temporary file unless commit() succeeded.
  ~PendingFile();

  const std::filesystem::path& temporary() const { return temporary_; }

  absl::Status resize(int64_t size) const;
  absl::Status write_at(int64_t offset, const void* source, int64_t count) const;

  // Flushes the bytes to the disk, then gives them their final name.
  absl::Status commit();

 private:
  PendingFile(std::filesystem::path path, std::filesystem::path temporary, int descriptor)
      : path_(std::move(path)), temporary_(std::move(temporary)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_;
  bool committed_ = false;
};

// Makes what was written to a file, or the names in a folder, last through a power cut.
void flush_to_disk(const std::filesystem::path& path);

// A name beside `path` that no other thread or process picks, even on a shared file system.
std::filesystem::path temporary_name(const std::filesystem::path& path);

}  // namespace lockstep

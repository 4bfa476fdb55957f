// Keeps a second process out of a folder. The lock ends with its process, however that ends.
#pragma once

#include <cerrno>
#include <filesystem>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace lockstep {

class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
        is_contested_(flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {}
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

  // Whether another holds it. On a file system without locks, nobody does.
  bool is_contested() const { return is_contested_; }

 private:
  const int descriptor_;
  const bool is_contested_;
};

}  // namespace lockstep

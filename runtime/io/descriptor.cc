#include "runtime/io/descriptor.h"

#include <cerrno>
#include <random>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace lockstep {
namespace {

absl::Status cannot_write(const std::filesystem::path& path) {
  const std::string reason = system_error_text();
  return failure(path.string(), ": cannot be written: ", reason,
                 ".\n  Check that its folder exists, is writable and has free space.");
}

}  // namespace

// Some file systems cannot do it for a folder, and the data is no less whole for that.
void flush_to_disk(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor >= 0) {
    fsync(descriptor);
    close(descriptor);
  }
}

std::string system_error_text() { return std::generic_category().message(errno); }

std::filesystem::path temporary_name(const std::filesystem::path& path) {
  std::random_device random;
  return absl::StrCat(path.string(), ".", absl::Hex(random()), absl::Hex(random()), ".incomplete");
}

absl::StatusOr<InputFile> InputFile::open(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat facts = {};
  if (descriptor < 0) {
    const std::string reason = system_error_text();
    return refusal(path.string(), ": cannot be read: ", reason,
                   ".\n  Check the path and its permissions.");
  }
  InputFile file(path, descriptor);
  if (fstat(descriptor, &facts) == 0 && S_ISDIR(facts.st_mode)) {
    return refusal(path.string(), ": is a folder.\n  Give the path of a file.");
  }
  file.size_ = facts.st_size;
  return file;
}

InputFile::InputFile(InputFile&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

absl::Status InputFile::read_at(int64_t offset, void* destination, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t step =
        pread(descriptor_, static_cast<char*>(destination) + done, count - done, offset + done);
    if (step > 0) {
      done += step;
    } else if (step == 0) {
      return failure(path_.string(), ": ends before byte ", offset + count,
                     ".\n  It changed while it was being read.");
    } else if (errno != EINTR) {
      const std::string reason = system_error_text();
      return failure(path_.string(), ": cannot be read: ", reason, ".");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::read_all() {
  std::string contents;
  contents.reserve(size_);
  std::string buffer(1 << 16, '\0');
  while (true) {
    const ssize_t step = read(descriptor_, buffer.data(), buffer.size());
    if (step > 0) {
      contents.append(buffer, 0, step);
    } else if (step == 0) {
      return contents;
    } else if (errno != EINTR) {
      const std::string reason = system_error_text();
      return refusal(path_.string(), ": cannot be read: ", reason, ".");
    }
  }
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::create(
    const std::filesystem::path& path) {
  std::filesystem::path temporary = temporary_name(path);
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    return cannot_write(path);
  }
  return std::unique_ptr<PendingFile>(new PendingFile(path, std::move(temporary), descriptor));
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::join(
    const std::filesystem::path& temporary) {
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) {
    return cannot_write(temporary);
  }
  return std::unique_ptr<PendingFile>(new PendingFile(temporary, temporary, descriptor));
}

PendingFile::~PendingFile() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
  if (!committed_ && temporary_ != path_) {
    unlink(temporary_.c_str());
  }
}

absl::Status PendingFile::resize(int64_t size) const {
  return ftruncate(descriptor_, size) == 0 ? absl::OkStatus() : cannot_write(path_);
}

absl::Status PendingFile::write_at(int64_t offset, const void* source, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t step =
        pwrite(descriptor_, static_cast<const char*>(source) + done, count - done, offset + done);
    if (step >= 0) {
      done += step;
    } else if (errno != EINTR) {
      return cannot_write(path_);
    }
  }
  return absl::OkStatus();
}

absl::Status PendingFile::commit() {
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0 ||
      (temporary_ != path_ && rename(temporary_.c_str(), path_.c_str()) != 0)) {
    return cannot_write(path_);
  }
  committed_ = true;
  flush_to_disk(path_.has_parent_path() ? path_.parent_path() : ".");
  return absl::OkStatus();
}

}  // namespace lockstep

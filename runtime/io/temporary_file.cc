#include "runtime/io/temporary_file.h"

#include <cerrno>
#include <cstdlib>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/io/descriptor.h"

namespace lockstep {
namespace {

absl::Status cannot_write(const std::string& folder) {
  const std::string reason = system_error_text();
  return failure(folder, ": a temporary file cannot be written here: ", reason,
                 ".\n  Set TMPDIR to a writable folder with free space.");
}

}  // namespace

absl::StatusOr<std::unique_ptr<TemporaryFile>> TemporaryFile::create() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread changes the environment.
  const char* chosen = std::getenv("TMPDIR");
  std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  std::string name = folder + "/lockstep-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) {
    return cannot_write(folder);
  }
  unlink(name.c_str());
  return std::unique_ptr<TemporaryFile>(new TemporaryFile(std::move(folder), descriptor));
}

TemporaryFile::~TemporaryFile() { close(descriptor_); }

absl::Status TemporaryFile::append(const void* source, int64_t count) {
  constexpr size_t kBufferBytes = 1 << 18;
  buffer_.append(static_cast<const char*>(source), count);
  return buffer_.size() < kBufferBytes ? absl::OkStatus() : flush();
}

absl::Status TemporaryFile::flush() {
  for (size_t done = 0; done < buffer_.size();) {
    const ssize_t step = write(descriptor_, buffer_.data() + done, buffer_.size() - done);
    if (step >= 0) {
      done += step;
    } else if (errno != EINTR) {
      return cannot_write(folder_);
    }
  }
  buffer_.clear();
  return absl::OkStatus();
}

absl::Status TemporaryFile::read_at(int64_t offset, void* destination, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t step =
        pread(descriptor_, static_cast<char*>(destination) + done, count - done, offset + done);
    if (step > 0) {
      done += step;
    } else if (step == 0 || errno != EINTR) {
      const std::string reason = step == 0 ? "it ends early" : system_error_text();
      return failure(folder_, ": a temporary file cannot be read back: ", reason,
                     ".\n  Set TMPDIR to a folder on another disk.");
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep

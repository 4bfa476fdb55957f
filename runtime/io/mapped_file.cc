#include "runtime/io/mapped_file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/io/descriptor.h"

namespace lockstep {

absl::StatusOr<std::unique_ptr<MappedFile>> MappedFile::open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, a named pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    const std::string reason = system_error_text();
    return refusal(path.string(), ": cannot be read: ", reason,
                   ".\n  Check the path and its permissions.");
  }
  struct stat facts = {};
  const bool is_regular = fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
  void* bytes = is_regular && facts.st_size > 0
                    ? mmap(nullptr, facts.st_size, PROT_READ, MAP_SHARED, descriptor, 0)
                    : nullptr;
  const std::string reason = is_regular ? system_error_text() : "it is not a regular file";
  close(descriptor);
  if (!is_regular || bytes == MAP_FAILED) {
    return refusal(path.string(), ": cannot be mapped into memory: ", reason,
                   ".\n  Give a regular file, and check that `ulimit -v` leaves room for it.");
  }
  return std::unique_ptr<MappedFile>(
      new MappedFile(path.string(), static_cast<char*>(bytes), facts.st_size));
}

MappedFile::~MappedFile() {
  if (bytes_ != nullptr) {
    munmap(bytes_, size_);
  }
}

absl::Status MappedFile::read_at(int64_t offset, void* destination, int64_t count) const {
  if (offset < 0 || count < 0 || offset > size_ - count) {
    return failure(name_, ": has no ", count, " bytes at byte ", offset,
                   ".\n  It or its index changed while it was being read.");
  }
  if (count == 0) {
    return absl::OkStatus();
  }
  // To touch a page that the file has lost, or that its disk cannot give, would end the process by
  // SIGBUS. This asks for the pages first. Kernels before 5.14 do not know the request.
  const int64_t page = offset - offset % sysconf(_SC_PAGESIZE);
  if (madvise(bytes_ + page, offset + count - page, MADV_POPULATE_READ) != 0 && errno == EFAULT) {
    return failure(name_, ": cannot be read at byte ", offset,
                   ".\n  It was cut short while it was being read, or its disk has failed.");
  }
  std::memcpy(destination, bytes_ + offset, count);
  // A fault also maps the pages around it, as far as a huge page reaches.
  constexpr int64_t kReach = int64_t{2} << 20;
  const int64_t begin = std::max<int64_t>(0, (offset / kReach - 1) * kReach);
  const int64_t end = std::min(size_, offset + count + kReach);
  madvise(bytes_ + begin, end - begin, MADV_DONTNEED);
  return absl::OkStatus();
}

}  // namespace lockstep

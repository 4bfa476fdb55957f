// A zip file ends with a record that says where its directory lies. The directory gives each
// entry's size and the place of its local header, and the entry's bytes follow that header. A
// 32-bit field that is all ones has its real value in a zip64 record.
#include "runtime/io/zip_archive.h"

#include <algorithm>
#include <string_view>

#include "runtime/io/json.h"
#include "runtime/io/little_endian.h"

namespace lockstep {
namespace {

struct RecordKind {
  std::string_view signature;
  size_t size;  // Without the parts of variable length.

  bool starts(std::string_view bytes) const {
    return bytes.size() >= size && bytes.starts_with(signature);
  }
};

constexpr RecordKind kLocalHeader = {"PK\3\4", 30};
constexpr RecordKind kDirectoryEntry = {"PK\1\2", 46};
constexpr RecordKind kEnd = {"PK\5\6", 22};
constexpr RecordKind kZip64End = {"PK\6\6", 56};
constexpr RecordKind kZip64Locator = {"PK\6\7", 20};

constexpr uint64_t kLongestComment = 0xffff;
constexpr uint64_t kSeeZip64 = 0xffffffff;
// About a million entries.
constexpr uint64_t kLargestDirectory = 100'000'000;

uint64_t field(std::string_view record, size_t offset, size_t size) {
  return little_endian(record.substr(offset, size));
}

// An entry's extra fields each have a tag and a length. Empty if none is zip64's.
std::string_view zip64_values(std::string_view extras) {
  while (extras.size() >= 4) {
    const std::string_view values = extras.substr(4, field(extras, 2, 2));
    if (field(extras, 0, 2) == 1) {
      return values;
    }
    extras.remove_prefix(4 + values.size());
  }
  return {};
}

ZipArchive::Entry parse_entry(std::string_view record, std::string_view extras) {
  uint64_t size = field(record, 24, 4);
  uint64_t stored_size = field(record, 20, 4);
  uint64_t header_offset = field(record, 42, 4);
  std::string_view values = zip64_values(extras);
  for (uint64_t* value : {&size, &stored_size, &header_offset}) {
    if (*value == kSeeZip64 && values.size() >= 8) {
      *value = field(values, 0, 8);
      values.remove_prefix(8);
    }
  }
  const bool is_encrypted = (field(record, 8, 2) & 1) != 0;
  const bool is_compressed = field(record, 10, 2) != 0 || size != stored_size;
  return {header_offset, size, !is_encrypted && !is_compressed};
}

}  // namespace

absl::StatusOr<ZipArchive> ZipArchive::open(const InputFile& file, const std::string& name) {
  ZipArchive archive(file, name);
  ASSIGN_OR_RETURN(const Directory directory, archive.find_directory());
  RETURN_IF_ERROR(archive.read_directory(directory));
  return archive;
}

absl::Status ZipArchive::damaged(const std::string& problem) const {
  return refusal(name_, ": is cut short or damaged: ", problem,
                 ".\n  Download or copy the file again.");
}

absl::StatusOr<std::string> ZipArchive::read_range(uint64_t offset, uint64_t size) const {
  const uint64_t end = file_->size();
  if (offset > end || size > end - offset) {
    return damaged(absl::StrCat("it has ", end, " bytes, but refers to ", size, " at ", offset));
  }
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(file_->read_at(static_cast<int64_t>(offset), bytes.data(), std::ssize(bytes)));
  return bytes;
}

absl::StatusOr<ZipArchive::Directory> ZipArchive::find_directory() const {
  const uint64_t size = file_->size();
  const uint64_t tail_size = std::min(size, kZip64Locator.size + kEnd.size + kLongestComment);
  ASSIGN_OR_RETURN(const std::string bytes, read_range(size - tail_size, tail_size));
  const std::string_view tail = bytes;
  const size_t end = tail.size() < kEnd.size ? std::string_view::npos
                                             : tail.rfind(kEnd.signature, tail.size() - kEnd.size);
  if (end == std::string_view::npos) {
    return damaged(absl::StrCat("its ", size, " bytes do not end in a zip directory"));
  }
  if (end < kZip64Locator.size || !kZip64Locator.starts(tail.substr(end - kZip64Locator.size))) {
    return Directory{.offset = field(tail, end + 16, 4), .size = field(tail, end + 12, 4)};
  }
  ASSIGN_OR_RETURN(const std::string record,
                   read_range(field(tail, end - kZip64Locator.size + 8, 8), kZip64End.size));
  if (!kZip64End.starts(record)) {
    return damaged("its zip64 record is missing");
  }
  return Directory{.offset = field(record, 48, 8), .size = field(record, 40, 8)};
}

absl::Status ZipArchive::read_directory(const Directory& directory) {
  if (directory.size > kLargestDirectory) {
    return damaged(absl::StrCat("it claims a directory of ", directory.size, " bytes"));
  }
  ASSIGN_OR_RETURN(const std::string bytes, read_range(directory.offset, directory.size));
  for (std::string_view rest = bytes; !rest.empty();) {
    if (!kDirectoryEntry.starts(rest)) {
      return damaged("its directory holds something that is no entry");
    }
    const size_t name_size = field(rest, 28, 2);
    const size_t extras_size = field(rest, 30, 2);
    const size_t size = kDirectoryEntry.size + name_size + extras_size + field(rest, 32, 2);
    if (size > rest.size()) {
      return damaged("its directory ends within an entry");
    }
    const std::string name(rest.substr(kDirectoryEntry.size, name_size));
    const std::string_view extras = rest.substr(kDirectoryEntry.size + name_size, extras_size);
    if (!entries_.emplace(name, parse_entry(rest, extras)).second) {
      return damaged(absl::StrCat("it holds ", excerpt(name), " twice"));
    }
    rest.remove_prefix(size);
  }
  return absl::OkStatus();
}

absl::StatusOr<ByteRange> ZipArchive::locate(const std::string& entry_name) const {
  const auto found = entries_.find(entry_name);
  if (found == entries_.end()) {
    return damaged(absl::StrCat("it lacks the entry ", excerpt(entry_name)));
  }
  const Entry& entry = found->second;
  if (!entry.is_plain) {
    return refusal(name_, ": its entry ", excerpt(entry_name), " is compressed or encrypted, so ",
                   "it cannot be read in place.\n  Use the file as torch.save() wrote it, or load ",
                   "it in PyTorch and save it again.");
  }
  // The local header has extra fields of its own, with which PyTorch aligns the bytes.
  ASSIGN_OR_RETURN(const std::string header, read_range(entry.header_offset, kLocalHeader.size));
  const uint64_t offset =
      entry.header_offset + kLocalHeader.size + field(header, 26, 2) + field(header, 28, 2);
  const uint64_t end = file_->size();
  if (!kLocalHeader.starts(header) || offset > end || entry.size > end - offset) {
    return damaged(absl::StrCat(excerpt(entry_name), " is not where its directory says"));
  }
  return ByteRange{static_cast<int64_t>(offset), static_cast<int64_t>(entry.size)};
}

absl::StatusOr<std::string> ZipArchive::read(const std::string& entry_name,
                                             int64_t most_bytes) const {
  ASSIGN_OR_RETURN(const ByteRange range, locate(entry_name));
  if (range.size > most_bytes) {
    return damaged(absl::StrCat(excerpt(entry_name), " has ", range.size,
                                " bytes, and the limit is ", most_bytes));
  }
  return read_range(range.offset, range.size);
}

}  // namespace lockstep

// libzip reads the directory and the entries' headers. It has no call that says where an entry
// lies, so it is given the file through a Source, which sees where it goes to read one.
// (minizip has that call, but Debian 12's takes no size or offset from a zip64 record.)
#include "runtime/io/zip_archive.h"

#include <algorithm>
#include <memory>
#include <optional>

#include <zip.h>

#include "runtime/io/json.h"

namespace lockstep {
namespace {

// About a million entries.
constexpr uint64_t kLargestDirectory = 100'000'000;

struct Source {
  const InputFile* file;
  uint64_t position = 0;
  uint64_t bytes_read = 0;
  std::optional<uint64_t> first_target;  // Of the seeks since this was last cleared.
  zip_error_t error = {};

  int64_t read(void* destination, uint64_t most) {
    const auto count = static_cast<int64_t>(std::min(most, file->size() - position));
    bytes_read += count;
    if (bytes_read > kLargestDirectory ||
        !file->read_at(static_cast<int64_t>(position), destination, count).ok()) {
      zip_error_set(&error, ZIP_ER_READ, 0);
      return -1;
    }
    position += count;
    return count;
  }

  int64_t seek(void* arguments, uint64_t size) {
    const int64_t target =
        zip_source_seek_compute_offset(position, file->size(), arguments, size, &error);
    if (target < 0) {
      return -1;
    }
    position = target;
    first_target = first_target.value_or(position);
    return 0;
  }

  int64_t describe(zip_stat_t& facts) const {
    facts.size = file->size();
    facts.valid |= ZIP_STAT_SIZE;
    return sizeof(facts);
  }
};

int64_t serve(void* state, void* data, uint64_t size, zip_source_cmd_t command) {
  Source& source = *static_cast<Source*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT:
      return source.describe(*static_cast<zip_stat_t*>(data));
    case ZIP_SOURCE_READ:
      return source.read(data, size);
    case ZIP_SOURCE_SEEK:
      return source.seek(data, size);
    case ZIP_SOURCE_TELL:
      return static_cast<int64_t>(source.position);
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&source.error, data, size);
    default:
      return 0;
  }
}

using Zip = std::unique_ptr<zip_t, decltype(&zip_discard)>;

// The message is the reason alone.
absl::StatusOr<Zip> read_directory(Source& source) {
  zip_error_t error = {};
  zip_source_t* served = zip_source_function_create(serve, &source, &error);
  if (zip_t* zip = zip_open_from_source(served, ZIP_RDONLY, &error)) {
    return Zip(zip, zip_discard);
  }
  zip_source_free(served);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  return source.bytes_read > kLargestDirectory
             ? refusal("its directory has more than ", kLargestDirectory, " bytes")
             : refusal("its ", source.file->size(), " bytes do not end in a zip directory (",
                       reason, ")");
}

// Reads the entry's first byte, if it has one. Then `first_target` is where its header starts.
std::optional<uint64_t> find_start(zip_t* zip, const zip_stat_t& facts, Source& source) {
  source.first_target.reset();
  source.bytes_read = 0;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(
      zip_fopen_index(zip, facts.index, ZIP_FL_COMPRESSED), zip_fclose);
  const int64_t count = facts.comp_size == 0 ? 0 : 1;
  if (char byte = 0; !entry || zip_fread(entry.get(), &byte, count) != count) {
    return std::nullopt;
  }
  return source.position - count;
}

}  // namespace

absl::StatusOr<ZipArchive> ZipArchive::open(const InputFile& file, const std::string& name) {
  ZipArchive archive(file, name);
  Source source = {.file = &file};
  const absl::StatusOr<Zip> zip = read_directory(source);
  if (!zip.ok()) {
    return archive.damaged(std::string(zip.status().message()));
  }
  for (int64_t index = 0; index < zip_get_num_entries(zip->get(), 0); ++index) {
    zip_stat_t facts = {};
    if (zip_stat_index(zip->get(), index, ZIP_FL_ENC_RAW, &facts) != 0) {
      return archive.damaged(zip_strerror(zip->get()));
    }
    if (const std::optional<uint64_t> start = find_start(zip->get(), facts, source)) {
      archive.starts_[facts.name] = *start;
    }
    const bool is_plain = facts.encryption_method == ZIP_EM_NONE &&
                          facts.comp_method == ZIP_CM_STORE && facts.size == facts.comp_size;
    const Entry entry = {source.first_target.value_or(0), facts.size, is_plain};
    if (!archive.entries_.emplace(facts.name, entry).second) {
      return archive.damaged(absl::StrCat("it holds ", excerpt(facts.name), " twice"));
    }
  }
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
  // libzip takes any bytes for a header.
  ASSIGN_OR_RETURN(const std::string signature, read_range(entry.header_offset, 4));
  const auto start = starts_.find(entry_name);
  if (signature != "PK\3\4" || start == starts_.end() ||
      entry.size > file_->size() - start->second) {
    return damaged(absl::StrCat(excerpt(entry_name), " is not where its directory says"));
  }
  return ByteRange{static_cast<int64_t>(start->second), static_cast<int64_t>(entry.size)};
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

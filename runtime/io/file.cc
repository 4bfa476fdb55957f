#include "runtime/io/file.h"

#include "runtime/io/descriptor.h"
#include "runtime/io/encoding.h"

namespace lockstep {

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

absl::StatusOr<std::string> read_file(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::open(path));
  return file.read_all();
}

absl::StatusOr<std::string> read_text_file(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string bytes, read_file(path));
  return decode_text(std::move(bytes), path.string());
}

absl::Status write_file(const std::filesystem::path& path, const std::string& contents) {
  ASSIGN_OR_RETURN(const std::unique_ptr<PendingFile> file, PendingFile::create(path));
  RETURN_IF_ERROR(file->write_at(0, contents.data(), static_cast<int64_t>(contents.size())));
  return file->commit();
}

}  // namespace lockstep

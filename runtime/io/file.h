// Whole-file reads and writes, with errors fit for users.
#pragma once

#include <filesystem>
#include <string>

#include "common/status.h"

namespace lockstep {

// Whether `path` leads to a regular file, through any links.
bool is_file(const std::filesystem::path& path);

// The bytes of a file. A missing or unreadable file, or a folder, is refused.
absl::StatusOr<std::string> read_file(const std::filesystem::path& path);

// A text file as UTF-8, however it was saved: gzipped, with a byte-order mark, or as UTF-16.
absl::StatusOr<std::string> read_text_file(const std::filesystem::path& path);

// Replaces `path` atomically, so that a reader or a crash sees the old file or the new one.
absl::Status write_file(const std::filesystem::path& path, const std::string& contents);

}  // namespace lockstep

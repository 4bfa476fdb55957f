// Reads a text file of any size from front to back, in bounded memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/status.h"
#include "runtime/io/encoding.h"

namespace lockstep {

inline constexpr size_t kLongestRowBytes = size_t{64} << 20;
inline constexpr size_t kLongestBlankBytes = size_t{16} << 20;

// Bounds what a reader passes over, such as blank lines, of which gzip packs gigabytes small. A
// unit of content makes up for 64 of filler, so a row now and then does not lift the limit.
class FillerLimit {
 public:
  explicit FillerLimit(size_t most) : most_(most) {}

  // False once there is too much.
  bool admits(size_t filler, size_t content) {
    excess_ += filler;
    excess_ -= std::min(excess_, 64 * content);
    return excess_ <= most_;
  }

 private:
  size_t most_;
  size_t excess_ = 0;
};

// The refusal of more than kLongestBlankBytes of white space.
absl::Status too_many_blanks(const std::string& name, int64_t line);

// The file may be saved in any way that TextDecoder accepts. Every line end comes out as "\n".
// More than kLongestBlankBytes of white space with next to nothing between is refused.
class TextStream {
 public:
  // A missing or unreadable file, or a folder, is refused. A pipe will do.
  static absl::StatusOr<TextStream> open(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  // Of the next character, from 1.
  int64_t line() const { return line_; }
  // From 0 to 1. Unknown for a pipe.
  std::optional<double> share_read() const;

  // Skips white space, and shows the character after it. At the end, that is zero.
  absl::StatusOr<char> peek_visible();
  // Skips the character that peek_visible() showed.
  void skip() { ++position_; }

  // Takes text up to the place that `find_end` gives, or to the end of the file. `find_end` sees
  // piece after piece, and gives npos to go on. More than kLongestRowBytes is refused.
  absl::StatusOr<std::string> take(const std::function<size_t(std::string_view)>& find_end);

  // The rest of the line, without its end. Nothing at the end of the file.
  absl::StatusOr<std::optional<std::string>> take_line();

  // For a reader that minds lines and limits itself, in place of all the above: the next piece,
  // with its line ends as they were saved. Empty only at the end.
  absl::StatusOr<std::string> take_untouched_piece() { return decoder_.read(); }

 private:
  TextStream(TextDecoder decoder, std::string name, int64_t size)
      : decoder_(std::move(decoder)), name_(std::move(name)), size_(size) {}

  // What is left of the current piece, or else the next. Empty only at the end.
  absl::StatusOr<std::string_view> piece();
  void append_with_plain_line_ends(std::string_view text);

  TextDecoder decoder_;
  std::string name_;
  int64_t size_;
  std::string piece_;
  size_t position_ = 0;
  size_t carriage_returns_ = 0;  // Held back until it is clear whether a line feed follows.
  FillerLimit blanks_{kLongestBlankBytes};
  int64_t line_ = 1;
};

}  // namespace lockstep

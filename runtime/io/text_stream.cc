#include "runtime/io/text_stream.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "runtime/io/descriptor.h"

namespace lockstep {

absl::Status too_many_blanks(const std::string& name, int64_t line) {
  return refusal(
      name, ":", line, ": more than ", kLongestBlankBytes >> 20,
      " MiB of blank lines or spaces, and little else, lead up to here.\n  Remove them.");
}

absl::StatusOr<TextStream> TextStream::open(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) {
    return refusal(path.string(), ": is a folder.\n  Give the path of a file.");
  }
  auto file = std::make_unique<std::ifstream>(path, std::ios::binary);
  if (!file->is_open()) {
    const std::string reason = system_error_text();
    return refusal(path.string(), ": cannot be read: ", reason,
                   ".\n  Check the path and its permissions.");
  }
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  return TextStream(TextDecoder(std::move(file), path.string()), path.string(), error ? 0 : size);
}

std::optional<double> TextStream::share_read() const {
  if (size_ == 0) {
    return std::nullopt;
  }
  return std::min(1.0, static_cast<double>(decoder_.bytes_read()) / static_cast<double>(size_));
}

// Carriage returns before a line feed belong to it. Any others each end a line.
void TextStream::append_with_plain_line_ends(std::string_view text) {
  while (!text.empty()) {
    const size_t length = std::min(text.find('\r'), text.size());
    if (length == 0) {
      ++carriage_returns_;
      text.remove_prefix(1);
      continue;
    }
    piece_.append(text.front() == '\n' ? 0 : carriage_returns_, '\n');
    carriage_returns_ = 0;
    piece_.append(text.substr(0, length));
    text.remove_prefix(length);
  }
}

absl::StatusOr<std::string_view> TextStream::piece() {
  constexpr size_t kMostHeldBack = 1 << 16;
  while (position_ == piece_.size()) {
    ASSIGN_OR_RETURN(const std::string text, decoder_.read());
    const size_t blanks = std::ranges::count_if(text, [](uint8_t byte) { return byte <= ' '; });
    if (!blanks_.admits(blanks, text.size() - blanks)) {
      return too_many_blanks(name_, line_);
    }
    piece_.clear();
    position_ = 0;
    append_with_plain_line_ends(text);
    if (text.empty() || carriage_returns_ > kMostHeldBack) {
      piece_.append(std::exchange(carriage_returns_, 0), '\n');
      break;
    }
  }
  return std::string_view(piece_).substr(position_);
}

absl::StatusOr<char> TextStream::peek_visible() {
  while (true) {
    ASSIGN_OR_RETURN(const std::string_view text, piece());
    if (text.empty()) {
      return '\0';
    }
    const size_t length = std::min(text.find_first_not_of(" \t\n"), text.size());
    line_ += std::ranges::count(text.substr(0, length), '\n');
    position_ += length;
    if (length < text.size()) {
      return text[length];
    }
  }
}

absl::StatusOr<std::string> TextStream::take(
    const std::function<size_t(std::string_view)>& find_end) {
  std::string taken;
  for (bool has_ended = false; !has_ended;) {
    ASSIGN_OR_RETURN(const std::string_view text, piece());
    const size_t end = find_end(text);
    const std::string_view part = text.substr(0, end);
    if (taken.size() + part.size() > kLongestRowBytes) {
      return refusal(name_, ":", line_, ": the row that starts here is longer than ",
                     kLongestRowBytes >> 20, " MiB.\n  Split it into shorter rows.");
    }
    taken.append(part);
    position_ += part.size();
    has_ended = text.empty() || end != std::string_view::npos;
  }
  line_ += std::ranges::count(taken, '\n');
  return taken;
}

absl::StatusOr<std::optional<std::string>> TextStream::take_line() {
  ASSIGN_OR_RETURN(std::string line, take([](std::string_view text) { return text.find('\n'); }));
  if (position_ < piece_.size()) {
    ++position_;
    ++line_;
  } else if (line.empty()) {
    return std::nullopt;
  }
  return line;
}

}  // namespace lockstep

// Turns the bytes of a text file into UTF-8.
#pragma once

#include <cstdint>
#include <istream>
#include <memory>
#include <string>

#include "common/status.h"

namespace lockstep {

// Undoes gzip and UTF-16, and drops a byte-order mark. The result is valid UTF-8 without zero
// bytes. Any other encoding is refused, as it could only be guessed.
class TextDecoder {
 public:
  // Messages call the file `name`.
  TextDecoder(std::unique_ptr<std::istream> bytes, std::string name);
  TextDecoder(TextDecoder&&) noexcept;
  ~TextDecoder();

  // The next piece, of whole characters and of bounded size. It is empty only at the end.
  absl::StatusOr<std::string> read();

  // As stored, so before unpacking.
  int64_t bytes_read() const;

 private:
  class Unpacker;
  enum class Encoding { kUnknown, kUtf8, kUtf16Little, kUtf16Big };

  void detect_encoding();
  absl::StatusOr<std::string> take_utf16();
  absl::StatusOr<std::string> take_utf8();

  std::string name_;
  std::unique_ptr<Unpacker> unpacker_;
  Encoding encoding_ = Encoding::kUnknown;
  std::string pending_;  // Unpacked, and not yet decoded.
  int64_t offset_ = 0;   // Of `pending_` among the unpacked bytes.
  int64_t line_ = 1;
  bool has_started_ = false;
  bool has_ended_ = false;
};

// The same for a whole file at once. One that gzip unpacks to over 128 MiB is refused.
absl::StatusOr<std::string> decode_text(std::string bytes, const std::string& name);

}  // namespace lockstep

// Turns the bytes of a text file into UTF-8.
#pragma once

#include <cstdint>
#include <istream>
#include <memory>
#include <string>

#include "common/status.h"

namespace lockstep {

// Undoes gzip and UTF-16, and drops a byte-order mark. The result is valid UTF-8 without zero
// bytes. Any other encoding is refused, as it could only be guessed. UTF-16 without a mark is known
// by the Latin letters, digits or signs among its first characters.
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
  class Converter;

  std::string name_;
  std::unique_ptr<Unpacker> unpacker_;
  std::unique_ptr<Converter> converter_;  // Made for the first bytes.
  bool has_ended_ = false;
};

// The same for a whole file at once. One that gzip unpacks to over 128 MiB is refused.
absl::StatusOr<std::string> decode_text(std::string bytes, const std::string& name);

}  // namespace lockstep

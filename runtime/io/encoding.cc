#include "runtime/io/encoding.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include <utf8proc.h>
#include <zlib.h>

namespace lockstep {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

absl::StatusOr<std::string> gunzip(std::string& bytes, const std::string& name) {
  constexpr int kGzipFormat = 16 + MAX_WBITS;
  constexpr size_t kChunk = 1 << 16;
  z_stream stream = {};
  if (inflateInit2(&stream, kGzipFormat) != Z_OK) {
    return failure(name, ": there is no memory to unpack it.");
  }
  std::string text;
  std::string buffer(kChunk, '\0');
  size_t position = 0;
  int outcome = Z_OK;
  while (outcome == Z_OK) {
    const size_t offered = std::min(kChunk, bytes.size() - position);
    stream.next_in = reinterpret_cast<Bytef*>(bytes.data() + position);
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = kChunk;
    outcome = inflate(&stream, Z_NO_FLUSH);
    position += offered - stream.avail_in;
    text.append(buffer, 0, kChunk - stream.avail_out);
    // Concatenated gzip files are one gzip file, and zero bytes may pad the end.
    if (outcome == Z_STREAM_END && bytes.find_first_not_of('\0', position) != std::string::npos) {
      outcome = inflateReset(&stream);
    }
  }
  inflateEnd(&stream);
  if (outcome != Z_STREAM_END) {
    return refusal(name, ": this gzip file is ", outcome == Z_BUF_ERROR ? "cut short" : "damaged",
                   " at byte ", position, ".\n  Copy or compress it again.");
  }
  return text;
}

absl::StatusOr<std::string> from_utf16(const std::string& bytes, bool little_endian,
                                       const std::string& name) {
  const auto unit_at = [&](size_t offset) -> int32_t {
    const auto first = static_cast<uint8_t>(bytes[offset]);
    const auto second = static_cast<uint8_t>(bytes[offset + 1]);
    return little_endian ? (second << 8) | first : (first << 8) | second;
  };
  std::string text;
  size_t offset = 0;
  for (; offset + 2 <= bytes.size(); offset += 2) {
    int32_t code = unit_at(offset);
    if (code >> 10 == 0xd800 >> 10 && offset + 4 <= bytes.size() &&
        unit_at(offset + 2) >> 10 == 0xdc00 >> 10) {
      offset += 2;
      code = 0x10000 + ((code - 0xd800) << 10) + (unit_at(offset) - 0xdc00);
    }
    if (!utf8proc_codepoint_valid(code)) {
      break;
    }
    std::array<uint8_t, 4> encoded = {};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(code, encoded.data()));
  }
  if (offset != bytes.size()) {
    return refusal(name, ":", std::ranges::count(text, '\n') + 1, ": damaged UTF-16 at byte ",
                   offset, ".\n  Save the file again, as UTF-8.");
  }
  return text;
}

absl::Status check_utf8(const std::string& text, const std::string& name) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const auto size = static_cast<int64_t>(text.size());
  for (int64_t offset = 0; offset < size;) {
    int32_t code = bytes[offset];
    const int64_t length = code < 0x80 ? 1 : utf8proc_iterate(bytes + offset, size - offset, &code);
    if (length < 0 || code == 0) {
      return refusal(name, ":", std::count(bytes, bytes + offset, '\n') + 1, ": byte 0x",
                     absl::Hex(bytes[offset], absl::kZeroPad2),
                     " is not UTF-8 text.\n  Save the file as plain text in UTF-8.");
    }
    offset += length;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> decode_text(std::string bytes, const std::string& name) {
  if (bytes.starts_with(kGzipMagic)) {
    ASSIGN_OR_RETURN(bytes, gunzip(bytes, name));
  }
  // Without a mark, UTF-16 shows by the zero byte in its first character, which is ASCII in JSON.
  const bool unmarked = bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0');
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff") || unmarked) {
    const bool little_endian = unmarked ? bytes[1] == '\0' : bytes[0] == '\xff';
    ASSIGN_OR_RETURN(bytes, from_utf16(bytes, little_endian, name));
  }
  while (bytes.starts_with(kByteOrderMark)) {
    bytes.erase(0, kByteOrderMark.size());
  }
  RETURN_IF_ERROR(check_utf8(bytes, name));
  return bytes;
}

}  // namespace lockstep

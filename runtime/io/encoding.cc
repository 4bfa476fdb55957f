#include "runtime/io/encoding.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <string_view>
#include <utility>

#include <utf8proc.h>
#include <zlib.h>

#include "runtime/io/descriptor.h"

namespace lockstep {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr size_t kChunk = 1 << 16;
constexpr size_t kLongestCharacter = 4;
constexpr size_t kLargestUnpackedBytes = size_t{128} << 20;

}  // namespace

// The bytes of a file, with gzip undone.
class TextDecoder::Unpacker {
 public:
  Unpacker(std::unique_ptr<std::istream> bytes, std::string name)
      : bytes_(std::move(bytes)), name_(std::move(name)) {}
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker() { inflateEnd(&stream_); }

  int64_t bytes_read() const { return bytes_read_; }

  // Empty only at the end.
  absl::StatusOr<std::string> read() {
    if (!is_gzip_) {
      const bool is_first = bytes_read_ == 0;
      RETURN_IF_ERROR(refill());
      if (!is_first || !input_.starts_with(kGzipMagic)) {
        return input_;
      }
      constexpr int kGzipFormat = 16 + MAX_WBITS;
      if (inflateInit2(&stream_, kGzipFormat) != Z_OK) {
        return failure(name_, ": there is no memory to unpack it.");
      }
      is_gzip_ = true;
    }
    return unpack();
  }

 private:
  absl::Status refill() {
    input_.resize(kChunk);
    bytes_->read(input_.data(), kChunk);
    if (bytes_->bad()) {
      const std::string reason = system_error_text();
      return refusal(name_, ": cannot be read: ", reason, ".");
    }
    input_.resize(bytes_->gcount());
    bytes_read_ += std::ssize(input_);
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = input_.size();
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> unpack() {
    std::string output(kChunk, '\0');
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = kChunk;
    while (stream_.avail_out == kChunk) {
      if (stream_.avail_in == 0) {
        RETURN_IF_ERROR(refill());
      }
      if (is_between_members_ && input_.empty()) {
        break;
      }
      // Concatenated gzip files are one gzip file, and zero bytes may pad the end.
      if (is_between_members_ && *stream_.next_in == 0) {
        ++stream_.next_in;
        --stream_.avail_in;
        continue;
      }
      const int outcome = inflate(&stream_, Z_NO_FLUSH);
      is_between_members_ = outcome == Z_STREAM_END;
      if (is_between_members_) {
        inflateReset(&stream_);
      } else if (outcome != Z_OK) {
        return refusal(name_, ": this gzip file is ",
                       outcome == Z_BUF_ERROR ? "cut short" : "damaged", " at byte ",
                       bytes_read_ - stream_.avail_in, ".\n  Copy or compress it again.");
      }
    }
    output.resize(kChunk - stream_.avail_out);
    return output;
  }

  std::unique_ptr<std::istream> bytes_;
  std::string name_;
  std::string input_;
  int64_t bytes_read_ = 0;
  z_stream stream_ = {};
  bool is_gzip_ = false;
  bool is_between_members_ = false;
};

TextDecoder::TextDecoder(std::unique_ptr<std::istream> bytes, std::string name)
    : name_(std::move(name)), unpacker_(std::make_unique<Unpacker>(std::move(bytes), name_)) {}

TextDecoder::TextDecoder(TextDecoder&&) noexcept = default;
TextDecoder::~TextDecoder() = default;

int64_t TextDecoder::bytes_read() const { return unpacker_->bytes_read(); }

absl::StatusOr<std::string> TextDecoder::read() {
  std::string text;
  while (text.empty() && !has_ended_) {
    ASSIGN_OR_RETURN(const std::string bytes, unpacker_->read());
    has_ended_ = bytes.empty();
    pending_ += bytes;
    if (pending_.size() < kLongestCharacter && !has_ended_) {
      continue;
    }
    if (encoding_ == Encoding::kUnknown) {
      detect_encoding();
    }
    ASSIGN_OR_RETURN(text, encoding_ == Encoding::kUtf8 ? take_utf8() : take_utf16());
    line_ += std::ranges::count(text, '\n');
    while (!has_started_ && text.starts_with(kByteOrderMark)) {
      text.erase(0, kByteOrderMark.size());
    }
    has_started_ = has_started_ || !text.empty();
  }
  return text;
}

void TextDecoder::detect_encoding() {
  // Without a mark, UTF-16 shows by the zero byte in its first character, which is ASCII in JSON.
  const bool unmarked = pending_.size() >= 2 && (pending_[0] == '\0') != (pending_[1] == '\0');
  if (pending_.starts_with("\xff\xfe") || (unmarked && pending_[1] == '\0')) {
    encoding_ = Encoding::kUtf16Little;
  } else if (pending_.starts_with("\xfe\xff") || unmarked) {
    encoding_ = Encoding::kUtf16Big;
  } else {
    encoding_ = Encoding::kUtf8;
  }
}

absl::StatusOr<std::string> TextDecoder::take_utf16() {
  const auto unit_at = [&](size_t offset) -> int32_t {
    if (offset + 2 > pending_.size()) {
      return 0;
    }
    const auto first = static_cast<uint8_t>(pending_[offset]);
    const auto second = static_cast<uint8_t>(pending_[offset + 1]);
    return encoding_ == Encoding::kUtf16Little ? (second << 8) | first : (first << 8) | second;
  };
  std::string text;
  size_t offset = 0;
  // A character that may go on in the next piece waits for it.
  for (; offset + (has_ended_ ? 1 : kLongestCharacter) <= pending_.size(); offset += 2) {
    int32_t code = unit_at(offset);
    if (code >> 10 == 0xd800 >> 10 && unit_at(offset + 2) >> 10 == 0xdc00 >> 10) {
      offset += 2;
      code = 0x10000 + ((code - 0xd800) << 10) + (unit_at(offset) - 0xdc00);
    }
    if (code == 0 || !utf8proc_codepoint_valid(code)) {
      return refusal(name_, ":", line_ + std::ranges::count(text, '\n'),
                     ": damaged UTF-16 at byte ", offset_ + offset,
                     ".\n  Save the file again, as UTF-8.");
    }
    std::array<uint8_t, kLongestCharacter> encoded = {};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(code, encoded.data()));
  }
  pending_.erase(0, offset);
  offset_ += static_cast<int64_t>(offset);
  return text;
}

absl::StatusOr<std::string> TextDecoder::take_utf8() {
  const auto* bytes = reinterpret_cast<const uint8_t*>(pending_.data());
  const int64_t size = std::ssize(pending_);
  const int64_t last = size - static_cast<int64_t>(has_ended_ ? 1 : kLongestCharacter);
  int64_t offset = 0;
  while (offset <= last) {
    int32_t code = bytes[offset];
    const int64_t length = code < 0x80 ? 1 : utf8proc_iterate(bytes + offset, size - offset, &code);
    if (length < 0 || code == 0) {
      return refusal(name_, ":", line_ + std::count(bytes, bytes + offset, '\n'), ": byte 0x",
                     absl::Hex(bytes[offset], absl::kZeroPad2),
                     " is not UTF-8 text.\n  Save the file as plain text in UTF-8.");
    }
    offset += length;
  }
  std::string text = pending_.substr(0, offset);
  pending_.erase(0, offset);
  return text;
}

absl::StatusOr<std::string> decode_text(std::string bytes, const std::string& name) {
  std::string text;
  text.reserve(bytes.size());
  // Only gzip makes a text more than twice as long.
  const size_t most_bytes = std::max(2 * bytes.size(), kLargestUnpackedBytes);
  TextDecoder decoder(std::make_unique<std::istringstream>(std::move(bytes)), name);
  while (true) {
    ASSIGN_OR_RETURN(const std::string piece, decoder.read());
    if (piece.empty()) {
      return text;
    }
    if (text.size() + piece.size() > most_bytes) {
      return refusal(name, ": unpacks to more than ", most_bytes >> 20,
                     " MiB.\n  Check that it is the right file, and unpack it first if so.");
    }
    text += piece;
  }
}

}  // namespace lockstep

#include "runtime/io/encoding.h"

#include <algorithm>
#include <array>
#include <span>
#include <sstream>
#include <string_view>
#include <utility>

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/ustring.h>
#include <zlib.h>

#include "common/check.h"
#include "runtime/io/descriptor.h"

namespace lockstep {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr char16_t kByteOrderMark = 0xfeff;
constexpr const char* kUtf8 = "UTF-8";
constexpr size_t kChunk = 1 << 16;
constexpr size_t kLargestUnpackedBytes = size_t{128} << 20;
constexpr int64_t kLongestPaddingBytes = int64_t{16} << 20;

// ICU grants any bytes a confidence of 10 that they are UTF-16, and 10 more for each character
// with a zero byte. So UTF-8 never comes to 30, even with a stray zero. A mark gives 100.
const char* encoding_of(std::string_view bytes) {
  constexpr int32_t kLeastConfidence = 30;
  const std::string_view start = bytes.substr(0, 28);
  UErrorCode error = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&error));
  ucsdet_setText(detector.getAlias(), start.data(), static_cast<int32_t>(start.size()), &error);
  int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &error);
  for (const UCharsetMatch* match : std::span(matches, count)) {
    const char* name = ucsdet_getName(match, &error);
    if (std::string_view(name).starts_with("UTF-16") &&
        ucsdet_getConfidence(match, &error) >= kLeastConfidence) {
      return name;
    }
  }
  return kUtf8;
}

std::string as_utf8(std::u16string_view units) {
  std::string text(3 * units.size(), '\0');
  int32_t length = 0;
  UErrorCode error = U_ZERO_ERROR;
  u_strToUTF8(text.data(), static_cast<int32_t>(text.size()), &length, units.data(),
              static_cast<int32_t>(units.size()), &error);
  LOCKSTEP_CHECK(U_SUCCESS(error));
  text.resize(length);
  return text;
}

}  // namespace

// The bytes of a file, with gzip undone. This calls inflate(), as gzread() would lose rows: it
// reports a clean end at the padding between two members, and at a member whose start is damaged.
class TextDecoder::Unpacker {
 public:
  Unpacker(std::unique_ptr<std::istream> bytes, std::string name)
      : bytes_(std::move(bytes)), name_(std::move(name)) {}
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker() { inflateEnd(&stream_); }

  int64_t bytes_read() const { return bytes_read_; }

  // A whole chunk, or what is left.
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
    const int64_t start = bytes_read_;
    while (stream_.avail_out > 0) {
      if (bytes_read_ - start > kLongestPaddingBytes) {
        return refusal(name_, ": more than ", kLongestPaddingBytes >> 20, " MiB up to byte ",
                       bytes_read_, " unpack to next to nothing.\n  Compress the file again.");
      }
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

// Has ICU convert piece after piece, and says where it had to stop.
class TextDecoder::Converter {
 public:
  Converter(const char* encoding, std::string name)
      : name_(std::move(name)), is_utf8_(std::string_view(encoding) == kUtf8) {
    UErrorCode error = U_ZERO_ERROR;
    icu_.adoptInstead(ucnv_open(encoding, &error));
    ucnv_setToUCallBack(icu_.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                        &error);
    LOCKSTEP_CHECK(U_SUCCESS(error));
  }

  // A character that goes on in the next piece waits for it. An empty piece is the last.
  absl::StatusOr<std::string> convert(const std::string& bytes) {
    std::u16string buffer(bytes.size() + 2, u'\0');
    char16_t* end = buffer.data();
    const char* next = bytes.data();
    UErrorCode error = U_ZERO_ERROR;
    ucnv_toUnicode(icu_.getAlias(), &end, end + buffer.size(), &next, next + bytes.size(), nullptr,
                   static_cast<UBool>(bytes.empty()), &error);
    const std::u16string_view converted(buffer.data(), end);
    std::u16string_view units = converted.substr(0, converted.find(u'\0'));
    line_ += std::ranges::count(units, u'\n');
    units_ += std::ssize(units);
    if (units.size() < converted.size() || U_FAILURE(error)) {
      return refuse(units.size() < converted.size() ? '\0' : first_invalid_byte());
    }
    while (!has_started_ && units.starts_with(kByteOrderMark)) {
      units.remove_prefix(1);
    }
    has_started_ = has_started_ || !units.empty();
    if (!has_started_ && units_ > static_cast<int64_t>(kChunk)) {
      return refusal(name_, ": starts with more than ", kChunk,
                     " byte-order marks.\n  Remove them.");
    }
    return as_utf8(units);
  }

 private:
  char first_invalid_byte() const {
    std::array<char, 32> bytes = {};
    int8_t count = bytes.size();
    UErrorCode error = U_ZERO_ERROR;
    ucnv_getInvalidChars(icu_.getAlias(), bytes.data(), &count, &error);
    return bytes.front();
  }

  absl::Status refuse(char byte) const {
    return is_utf8_ ? refusal(name_, ":", line_, ": byte 0x", absl::Hex(byte, absl::kZeroPad2),
                              " is not UTF-8 text.\n  Save the file as plain text in UTF-8.")
                    : refusal(name_, ":", line_, ": damaged UTF-16 at byte ", 2 * units_,
                              ".\n  Save the file again, as UTF-8.");
  }

  std::string name_;
  bool is_utf8_;
  icu::LocalUConverterPointer icu_;
  int64_t line_ = 1;
  int64_t units_ = 0;  // Of 16 bits, so far.
  bool has_started_ = false;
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
    if (!converter_) {
      converter_ = std::make_unique<Converter>(encoding_of(bytes), name_);
    }
    ASSIGN_OR_RETURN(text, converter_->convert(bytes));
  }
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

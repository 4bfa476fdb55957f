#include "runtime/io/blob_download.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

#include <openssl/evp.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

#include "runtime/io/descriptor.h"
#include "runtime/io/file.h"
#include "runtime/io/http_retries.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kOk = 200;
constexpr int64_t kPartialContent = 206;
constexpr int64_t kRangeNotSatisfiable = 416;
constexpr size_t kHashBytes = 32;

class ProgressNote {
 public:
  ProgressNote(const std::string& subject, int64_t size) : size_(size) {
    std::cerr << absl::StrCat("Downloading ", subject,
                              size >= 100'000 ? " (" + megabytes(size) + ")" : "", "\n");
  }

  void update(int64_t done) {
    if (Clock::now() - last_ >= std::chrono::seconds(5)) {
      last_ = Clock::now();
      std::cerr << absl::StrCat("  ", megabytes(done),
                                size_ == kUnknownBlobSize ? "" : " of " + megabytes(size_), "\n");
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::string megabytes(int64_t bytes) {
    return absl::StrFormat("%.1f MB", static_cast<double>(bytes) / 1e6);
  }

  int64_t size_;
  Clock::time_point last_ = Clock::now();
};

absl::StatusOr<std::string> sha256_of(const InputFile& file, int64_t size) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (hash == nullptr || EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) != 1) {
    return failure("OpenSSL could not start SHA-256.");
  }
  std::vector<char> buffer(1 << 20);
  for (int64_t done = 0; done < size; done += std::ssize(buffer)) {
    const int64_t count = std::min<int64_t>(std::ssize(buffer), size - done);
    RETURN_IF_ERROR(file.read_at(done, buffer.data(), count));
    EVP_DigestUpdate(hash.get(), buffer.data(), count);
  }
  std::array<unsigned char, kHashBytes> digest = {};
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  return absl::BytesToHexString(std::string(digest.begin(), digest.end()));
}

fs::path partial_path(const Blob& blob) { return blob.path.string() + ".incomplete"; }

// It writes at offsets, so that two processes whose lock fails write the same bytes to one place.
class Download {
 public:
  Download(HttpRequest request, const Blob& blob)
      : request_(std::move(request)),
        blob_(blob),
        partial_(partial_path(blob)),
        note_(blob.subject, blob.size) {}

  absl::StatusOr<HttpResponse> run() {
    RETURN_IF_ERROR(open_partial());
    // What an earlier run left may be at fault, and then deserves one try from the start.
    for (bool has_old_bytes = done_ > 0;; has_old_bytes = false) {
      absl::StatusOr<HttpResponse> answer = fetch_the_rest();
      if (!answer.ok() || answer->code != kOk) {
        return answer;
      }
      ASSIGN_OR_RETURN(const std::string fault, find_fault());
      if (fault.empty()) {
        RETURN_IF_ERROR(give_name());
        return answer;
      }
      done_ = 0;
      RETURN_IF_ERROR(writer_->resize(0));
      if (!has_old_bytes) {
        return refusal(blob_.subject, ": the download gave ", fault,
                       ".\n  Try again, or set HF_ENDPOINT to another mirror.");
      }
    }
  }

 private:
  absl::Status open_partial() {
    std::ofstream(partial_, std::ios::app).close();
    ASSIGN_OR_RETURN(writer_, PendingFile::join(partial_));
    ASSIGN_OR_RETURN(InputFile reader, InputFile::open(partial_));
    done_ = reader.size();
    reader_ = std::make_unique<InputFile>(std::move(reader));
    return absl::OkStatus();
  }

  absl::StatusOr<HttpResponse> ask_once() {
    request_.first_byte = done_;
    return http_get(request_, [&](std::string_view piece) {
      const int64_t offset = std::exchange(done_, done_ + std::ssize(piece));
      note_.update(done_);
      return writer_->write_at(offset, piece.data(), std::ssize(piece));
    });
  }

  absl::StatusOr<HttpResponse> fetch_the_rest() {
    HttpRetries retries(/*has_reached_host=*/true);
    for (int64_t furthest = done_;;) {
      absl::StatusOr<HttpResponse> answer = ask_once();
      if (answer.ok() && request_.first_byte > 0 &&
          (answer->code == kOk || answer->code == kRangeNotSatisfiable)) {
        done_ = 0;
        answer = ask_once();
      }
      if (answer.ok() && answer->code == kPartialContent) {
        answer->code = kOk;
      }
      if (done_ > furthest) {
        furthest = done_;
        retries.start_anew();
      }
      if (!retries.should_repeat(answer)) {
        return answer;
      }
    }
  }

  // Empty if there is none.
  absl::StatusOr<std::string> find_fault() const {
    if (blob_.size != kUnknownBlobSize && done_ != blob_.size) {
      return absl::StrCat(done_, " bytes instead of ", blob_.size);
    }
    const std::string etag = absl::AsciiStrToLower(blob_.path.filename().string());
    if (etag.size() != 2 * kHashBytes || !std::ranges::all_of(etag, absl::ascii_isxdigit)) {
      return "";
    }
    ASSIGN_OR_RETURN(const std::string hash, sha256_of(*reader_, done_));
    return hash == etag ? "" : absl::StrCat("bytes with the SHA-256 ", hash, " instead of ", etag);
  }

  absl::Status give_name() {
    RETURN_IF_ERROR(writer_->resize(done_));
    RETURN_IF_ERROR(writer_->commit());
    std::error_code error;
    fs::rename(partial_, blob_.path, error);
    if (error && !is_file(blob_.path)) {
      return failure(blob_.path.string(), ": cannot be written: ", error.message(), ".");
    }
    return absl::OkStatus();
  }

  HttpRequest request_;
  const Blob& blob_;
  fs::path partial_;
  ProgressNote note_;
  std::unique_ptr<PendingFile> writer_;
  std::unique_ptr<InputFile> reader_;
  int64_t done_ = 0;
};

}  // namespace

absl::StatusOr<HttpResponse> download_blob(HttpRequest request, const Blob& blob) {
  absl::StatusOr<HttpResponse> answer = Download(std::move(request), blob).run();
  if (std::error_code ignored; fs::file_size(partial_path(blob), ignored) == 0) {
    fs::remove(partial_path(blob), ignored);
  }
  return answer;
}

}  // namespace lockstep

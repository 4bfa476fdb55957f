// Downloads one file of the hub into the cache's blobs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/status.h"
#include "runtime/io/http.h"

namespace lockstep {

inline constexpr int64_t kUnknownBlobSize = -1;

struct Blob {
  std::string subject;         // For messages, as "owner/model/config.json".
  std::filesystem::path path;  // Its name is the ETag, which for a large file is its SHA-256.
  int64_t size = kUnknownBlobSize;
};

// The bytes gather in PATH.incomplete, where a broken connection or a later run goes on from. They
// get their name once their size and hash are right, and then the answer's code is 200.
absl::StatusOr<HttpResponse> download_blob(HttpRequest request, const Blob& blob);

}  // namespace lockstep

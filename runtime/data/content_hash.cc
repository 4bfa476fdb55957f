#include "runtime/data/content_hash.h"

#include <algorithm>

#include <xxhash.h>

#include "absl/strings/str_format.h"

namespace lockstep {

ContentHash::ContentHash() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_128bits_reset(state_.get());
}

void ContentHash::add(std::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
}

absl::Status ContentHash::add(const InputFile& file, int64_t count) {
  constexpr int64_t kBlockBytes = 1 << 18;
  std::string block;
  for (int64_t offset = 0; offset < count; offset += kBlockBytes) {
    block.resize(std::min(kBlockBytes, count - offset));
    RETURN_IF_ERROR(file.read_at(offset, block.data(), std::ssize(block)));
    add(block);
  }
  return absl::OkStatus();
}

std::string ContentHash::digits() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

}  // namespace lockstep

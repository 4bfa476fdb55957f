// A fast 128-bit hash. It tells contents apart, but does not withstand forgery.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"
#include "runtime/io/descriptor.h"

struct XXH3_state_s;

namespace lockstep {

class ContentHash {
 public:
  static constexpr int64_t kDigits = 32;

  ContentHash();

  void add(std::string_view bytes);
  // Its first `count` bytes.
  absl::Status add(const InputFile& file, int64_t count);

  std::string digits() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace lockstep

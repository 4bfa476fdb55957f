// What the fuzz targets share.
#pragma once

#include <cstdint>
#include <string>

#include "common/check.h"
#include "common/status.h"

namespace lockstep::testing {

inline std::string as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Whether the input was accepted. Bad input must be refused, and never fail in another way.
inline bool is_accepted(const absl::Status& status) {
  LOCKSTEP_CHECK(exit_status(status) != 1);
  return status.ok();
}

}  // namespace lockstep::testing

#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

// The number that up to 8 bytes spell, the lowest first.
inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t index = bytes.size(); index > 0; --index) {
    value = (value << 8) | static_cast<uint8_t>(bytes[index - 1]);
  }
  return value;
}

}  // namespace lockstep

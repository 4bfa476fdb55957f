// Operations on valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

inline bool is_continuation_byte(char byte) { return (byte & 0xc0) == 0x80; }

// `text` is not empty.
std::string_view first_character(std::string_view text);

// These drop characters with Unicode's White_Space property.
std::string_view strip_front(std::string_view text);
std::string_view strip_back(std::string_view text);
inline std::string_view strip(std::string_view text) { return strip_back(strip_front(text)); }

// Normalization Form C.
std::string compose(std::string_view text);

}  // namespace lockstep

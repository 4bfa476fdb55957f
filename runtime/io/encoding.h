// Turns the bytes of a text file into UTF-8.
#pragma once

#include <string>

#include "common/status.h"

namespace lockstep {

// Undoes gzip and UTF-16, and drops a byte-order mark. The result is valid UTF-8 without zero
// bytes. Any other encoding is refused, as it could only be guessed. Messages call the file `name`.
absl::StatusOr<std::string> decode_text(std::string bytes, const std::string& name);

}  // namespace lockstep

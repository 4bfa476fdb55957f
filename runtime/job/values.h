// Reads values as people write them: "8" is a number, and 1 or "True" is true.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/io/json.h"

namespace lockstep {

std::optional<bool> as_boolean(const Json& value);
// Finite numbers only.
std::optional<double> as_number(const Json& value);
std::optional<int64_t> as_integer(const Json& value);
// A count of bytes, or a text such as "40GiB" or "1.5 GB".
std::optional<int64_t> as_bytes(const Json& value);

// With a leading `~` or `~/` replaced, as a shell would.
std::string with_home_folder(std::string path);

// Such as "3.21 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace lockstep

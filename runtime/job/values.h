// Reads values as people write them: "8" is a number, and 1 or "True" is true.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/json.h"

namespace lockstep {

std::optional<bool> as_boolean(const Json& value);
// Finite numbers only.
std::optional<double> as_number(const Json& value);
std::optional<int64_t> as_integer(const Json& value);
// A number above 0 and below 1, which transformers takes as a share of all steps.
std::optional<double> as_share(const Json& value);
// The names in a list, or in a text such as "a b", "a,b" or "[a, b]".
std::vector<std::string> as_words(const Json& value);
// The same for modules, where a regular expression stays whole. `all` gives none.
std::vector<std::string> as_module_patterns(const Json& value);
// A count of bytes, or a text such as "40GiB" or "1.5 GB".
std::optional<int64_t> as_bytes(const Json& value);

// Whether two values are one, however they are written.
bool agree(const Json& first, const Json& second);

// With a leading `~` or `~/` replaced, as a shell would.
std::string with_home_folder(std::string path);

// Such as "3.21 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace lockstep

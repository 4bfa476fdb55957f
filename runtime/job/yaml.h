// YAML jobs, read by libyaml into the form that JSON jobs have.
#pragma once

#include <string>

#include "runtime/io/json.h"

namespace lockstep {

// `text` is one mapping, whose aliases and `<<` are resolved. The values in lists and inner
// mappings have the types that Python gives them. A top-level value stays text unless it is null,
// true, false or a number that prints as it was written: its key knows whether `no`, `1.10` or
// `1e-5` is a name, a flag or a number.
absl::StatusOr<JsonDocument> parse_yaml_document(const std::string& text, const std::string& name);

}  // namespace lockstep

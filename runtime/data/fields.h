// Reads the fields of a data row. Every refusal names the place, the field, its value and the fix.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/io/records.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

// A null field counts as absent, because tables of mixed rows are exported that way.
bool has_field(const Record& record, const std::string& key);

// Tables write a value that is missing as an empty string.
inline bool is_missing(const Json& value) {
  return value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty());
}

// "place: `field` is `value`, `problem`.\n  `fix`"
absl::Status bad_value(const Record& record, const std::string& field, const Json& value,
                       const std::string& problem, const std::string& fix);

// Refuses a row that lacks one of `keys`. `form` says what such a row holds.
absl::Status require_fields(const Record& record, const std::vector<std::string>& keys,
                            const std::string& form);

// The row's own keys, for a message.
std::string list_fields(const Record& record);

// A finite number, with or without quotes.
std::optional<double> read_number(const Json& value);

// A list of at least one id, each below `vocabulary_size` or equal to `placeholder`.
absl::StatusOr<TokenIds> read_token_ids(const Record& record, const std::string& key,
                                        int64_t vocabulary_size,
                                        std::optional<int32_t> placeholder = std::nullopt);

// PaddleNLP's texts: a list, or a bare string for a list of one. They are stripped of outer white
// space. An absent field gives no texts.
absl::StatusOr<std::vector<std::string>> read_stripped_texts(const Record& record,
                                                             const std::string& key,
                                                             bool may_be_empty = false);

// Kept exactly. An absent field is empty.
absl::StatusOr<std::string> read_text(const Record& record, const std::string& key);

}  // namespace lockstep

#include "runtime/data/fields.h"

#include <cmath>

#include "absl/strings/numbers.h"

#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

std::string element_name(const std::string& key, size_t index) {
  return absl::StrCat(key, "[", index, "]");
}

absl::StatusOr<std::string> read_stripped_text(const Record& record, const std::string& field,
                                               const Json& value, bool may_be_empty) {
  if (!value.is_string()) {
    return bad_value(record, field, value, "which is not a string", "Write it as text in quotes.");
  }
  std::string text(strip(value.get_ref<const std::string&>()));
  if (text.empty() && !may_be_empty) {
    return bad_value(record, field, value, "which is empty", "Fill it in, or remove the row.");
  }
  return text;
}

}  // namespace

bool has_field(const Record& record, const std::string& key) {
  return !member(record.object, key).is_null();
}

absl::Status bad_value(const Record& record, const std::string& field, const Json& value,
                       const std::string& problem, const std::string& fix) {
  return refusal(record.place, ": ", field, " is ", excerpt(value), ", ", problem, ".\n  ", fix);
}

absl::Status require_fields(const Record& record, const std::vector<std::string>& keys,
                            const std::string& form) {
  for (const std::string& key : keys) {
    if (!has_field(record, key)) {
      return refusal(record.place, ": ", key,
                     record.object.contains(key) ? " is null" : " is missing",
                     " in this row, whose fields are ", list_fields(record), ".\n  ", form);
    }
  }
  return absl::OkStatus();
}

std::string list_fields(const Record& record) {
  Json keys = Json::array();
  for (const auto& item : record.object.items()) {
    keys.push_back(item.key());
  }
  return excerpt(keys);
}

std::optional<double> read_number(const Json& value) {
  if (value.is_number()) {
    return value.get<double>();
  }
  double number = 0;
  if (value.is_string() && absl::SimpleAtod(value.get_ref<const std::string&>(), &number) &&
      std::isfinite(number)) {
    return number;
  }
  return std::nullopt;
}

absl::StatusOr<TokenIds> read_token_ids(const Record& record, const std::string& key,
                                        int64_t vocabulary_size,
                                        std::optional<int32_t> placeholder) {
  const Json& list = member(record.object, key);
  if (!list.is_array() || list.empty()) {
    return bad_value(record, key, list, list.is_array() ? "which is empty" : "which is not a list",
                     "Give at least one token id, as [1, 15, 2].");
  }
  TokenIds ids;
  ids.reserve(list.size());
  for (const Json& id : list) {
    const std::optional<double> number = read_number(id);
    if (!number || *number != std::floor(*number)) {
      return bad_value(record, element_name(key, ids.size()), id, "which is not an integer",
                       "Write token ids as whole numbers.");
    }
    if ((*number < 0 || *number >= static_cast<double>(vocabulary_size)) && number != placeholder) {
      return bad_value(
          record, element_name(key, ids.size()), id,
          absl::StrCat("outside the model's vocabulary of ", vocabulary_size),
          absl::StrCat("Use ids from 0 to ", vocabulary_size - 1,
                       ", made by this model's tokenizer",
                       placeholder ? absl::StrCat(", or ", *placeholder, " for none.") : "."));
    }
    ids.push_back(static_cast<int32_t>(*number));
  }
  return ids;
}

absl::StatusOr<std::vector<std::string>> read_stripped_texts(const Record& record,
                                                             const std::string& key,
                                                             bool may_be_empty) {
  const Json& value = member(record.object, key);
  std::vector<std::string> texts;
  if (value.is_array()) {
    for (size_t index = 0; index < value.size(); ++index) {
      ASSIGN_OR_RETURN(texts.emplace_back(), read_stripped_text(record, element_name(key, index),
                                                                value[index], may_be_empty));
    }
  } else if (!value.is_null()) {
    ASSIGN_OR_RETURN(texts.emplace_back(), read_stripped_text(record, key, value, may_be_empty));
  }
  return texts;
}

absl::StatusOr<std::string> read_text(const Record& record, const std::string& key) {
  const Json& value = member(record.object, key);
  if (!value.is_null() && !value.is_string()) {
    return bad_value(record, key, value, "which is not a string", "Write it as text in quotes.");
  }
  return value.is_null() ? "" : value.get<std::string>();
}

}  // namespace lockstep

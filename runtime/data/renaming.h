// Gives rows the usual names of their form, by the `columns` and `tags` of a dataset_info.json.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "common/status.h"
#include "runtime/io/records.h"

namespace lockstep {

struct Renaming {
  // The rows that come out: Alpaca's, ShareGPT's, messages of {role, content}, or rows of `text`.
  enum class Form : uint8_t { kAlpaca, kShareGpt, kMessages, kText };

  std::string origin;  // The entry, for messages.
  Form form = Form::kAlpaca;
  std::map<std::string, std::string> columns;  // The stored name of each usual field that is read.
  std::set<std::string> required;              // Usual fields that every row has.
  std::set<std::string> expected;              // Usual fields that some row has.

  // Of a stored message.
  std::string role_key;
  std::string content_key;
  std::map<std::string, std::string> roles;  // The usual name of each stored one.

  // For each stored column, a usual field whose values are of the same kind.
  std::map<std::string, std::string> kinds_of_columns() const;

  // All but the origin.
  Json describe() const;
};

// A field that is not among the columns stays, under a name that no form reads.
class Renamer {
 public:
  explicit Renamer(const Renaming& renaming) : renaming_(renaming), unmet_(renaming.expected) {}

  absl::StatusOr<Record> rename(const Record& record);

  // After the last row. A column that no row has is most likely misspelled.
  absl::Status check_that_all_columns_were_met() const;

 private:
  absl::StatusOr<Json> rename_message(const Record& record, const Json& message) const;
  absl::StatusOr<Json> rename_messages(const Record& record, const Json& value) const;

  const Renaming& renaming_;
  std::set<std::string> unmet_;
};

}  // namespace lockstep

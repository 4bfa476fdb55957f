// A user's row, in one shape whatever its form, on its way to token ids.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/data/dataset.h"
#include "runtime/io/records.h"

namespace lockstep {

enum class RecordForm : uint8_t {
  kIds,
  kWholeText,  // No prompt is set apart, so no template can be put around it.
  kStrings,    // Turns without roles. They get a template only if the job names one.
  kMessages,
};

struct ParsedRow {
  std::string place;
  int64_t line = 0;
  RecordForm form = RecordForm::kIds;
  std::vector<std::string> unread_fields;
  std::vector<std::string> remarks;  // Each goes on from "2 rows".

  // Messages as a chat template takes them: an example's conversation, or a pair's prompt.
  Json messages = Json::array();
  // A pair's replies, each a list of messages. They are null in an example.
  Json chosen;
  Json rejected;
  Json tools;
  Json variables;      // For the template.
  size_t context = 0;  // This many of the first messages get no labels, whoever says them.
  bool labels_everything = false;
  // Set only in a prompt that waits for its replies: the whole record. Its ids go to `example`.
  Json record;

  // The result, which is one of these two.
  PreferencePair pair;
  Example example;
  bool has_template = false;  // Whether one was applied.

  bool is_pair() const { return !chosen.is_null(); }
  bool is_prompt() const { return !record.is_null(); }
  // Whether that message of an example is a reply that gets labels.
  bool learns(size_t index) const;
  bool learns_anything() const;
};

// Starts a row whose form reads `fields` of the record.
ParsedRow start_row(const Record& record, RecordForm form, std::vector<std::string> fields);

}  // namespace lockstep

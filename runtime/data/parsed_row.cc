#include "runtime/data/parsed_row.h"

#include <algorithm>

#include "runtime/data/messages.h"

namespace lockstep {

bool ParsedRow::learns(size_t index) const {
  const Json& message = messages[index];
  return index >= context && is_reply(message) && !is_blank(message) && !has_no_weight(message);
}

bool ParsedRow::learns_anything() const {
  for (size_t index = 0; index < messages.size(); ++index) {
    if (labels_everything ? !is_blank(messages[index]) : learns(index)) {
      return true;
    }
  }
  return false;
}

ParsedRow start_row(const Record& record, RecordForm form, std::vector<std::string> fields) {
  if (form == RecordForm::kStrings || form == RecordForm::kMessages) {
    fields.insert(fields.end(), {"system", "tools", "chat_template_kwargs"});
  }
  ParsedRow row{.place = record.place, .line = record.line, .form = form};
  for (const auto& [key, value] : record.object.items()) {
    if (!value.is_null() && std::ranges::count(fields, key) == 0) {
      row.unread_fields.push_back(key);
    }
  }
  return row;
}

}  // namespace lockstep

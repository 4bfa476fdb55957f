#include "runtime/data/row_remarks.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"

#include "runtime/data/messages.h"
#include "runtime/data/progress.h"

namespace lockstep {
namespace {

constexpr size_t kMostPlaces = 5;
constexpr size_t kMostFields = 30;

std::string remark(int64_t count, const std::string& noun, const std::string& rest) {
  return count == 0 ? "" : absl::StrCat("; ", counted(count, noun), " ", rest);
}

}  // namespace

void RowTally::add(const ParsedRow& row) {
  if (++count_ <= int64_t{kMostPlaces}) {
    places_.push_back(names_files_ ? std::filesystem::path(row.place).filename().string()
                                   : absl::StrCat(row.line));
  }
}

std::string RowTally::where() const {
  const char* lines = count_ == 1 ? "on line " : "on lines ";
  return absl::StrCat(names_files_ ? "at " : lines, absl::StrJoin(places_, ", "),
                      count_ > std::ssize(places_) ? " and more" : "");
}

absl::Status RowRemarks::add(const ParsedRow& row) {
  for (const std::string& field : row.unread_fields) {
    if (unread_fields_.size() < kMostFields) {
      unread_fields_.insert(excerpt(field));
    }
  }
  for (const std::string& text : row.remarks) {
    by_remark_.try_emplace(text, source_).first->second.add(row);
  }
  has_text_ |= row.form != RecordForm::kIds;
  const bool is_encoded = row.is_pair() || !row.example.ids.empty();
  if (is_encoded && !row.has_template) {
    bare_conversations_ +=
        row.form == RecordForm::kMessages || row.messages.size() > (row.is_pair() ? 1 : 2) ? 1 : 0;
    bare_strings_ += row.form == RecordForm::kStrings ? 1 : 0;
  } else if (is_encoded && !first_labels_) {
    first_labels_ = row.is_pair() ? row.pair.chosen : row.example.labels;
  }
  return row.pair.chosen.empty() ? absl::OkStatus() : add_pair(row);
}

absl::Status RowRemarks::add_pair(const ParsedRow& row) {
  equal_replies_ += row.pair.chosen == row.pair.rejected ? 1 : 0;
  if (row.form == RecordForm::kIds) {
    return absl::OkStatus();
  }
  if (is_blank(row.chosen.back()) || is_blank(row.rejected.back())) {
    empty_replies_.add(row);
  }
  common_starts_ += row.form == RecordForm::kWholeText ? 1 : 0;
  std::string& first =
      row.form == RecordForm::kWholeText ? first_without_prompt_ : first_with_prompt_;
  if (first.empty()) {
    first = row.place;
  }
  if (!first_without_prompt_.empty() && !first_with_prompt_.empty() &&
      options_.text.rules == kTextRules) {
    return refusal(first_without_prompt_, ": this row has no prompt, but the one at ",
                   first_with_prompt_, " has.\n  Give it one, or remove the row.");
  }
  return absl::OkStatus();
}

std::string RowRemarks::about_template(const TextTools& tools) const {
  std::string text = remark(bare_conversations_, "conversation",
                            "joined without role markers, as no chat_template applies");
  if (tools.jinja) {
    text += remark(bare_strings_, "row",
                   "of strings left without the model's chat template, which chat_template "
                   "\"model\" would apply");
  }
  if (!first_labels_) {
    return text;
  }
  if (!has_markers(*tools.tokenizer, tools.format)) {
    return text + "; this tokenizer has no tokens for the markers of the chat_template, and " +
           "spells them in pieces";
  }
  if (const int32_t end = tools.special.end_of_sequence;
      std::ranges::count(*first_labels_, end) == 0) {
    absl::StrAppend(&text, "; the chat template ends no reply with the tokenizer's EOS, ",
                    excerpt(tools.spell(end)), ", so set eos_token to the token that it uses");
  }
  return text;
}

void RowRemarks::finish(const TextTools* tools, PreparedData& data) const {
  absl::StrAppend(
      &data.summary, remark(equal_replies_, "pair", "with equal replies"),
      remark(empty_replies_.count(), "pair", "with an empty reply, " + empty_replies_.where()),
      remark(common_starts_, "prompt", "taken from the common start of chosen and rejected"),
      tools != nullptr && has_text_ ? about_template(*tools) : "");
  for (const auto& [text, rows] : by_remark_) {
    data.summary += remark(rows.count(), "row", absl::StrCat(text, ", ", rows.where()));
  }
  if (!unread_fields_.empty()) {
    absl::StrAppend(&data.summary, "; not read: ", absl::StrJoin(unread_fields_, ", "),
                    unread_fields_.size() == kMostFields ? " and more" : "");
  }
  data.facts.has_text = has_text_;
  data.facts.is_dated =
      first_labels_ && tools != nullptr && tools->jinja && tools->jinja->mentions(kDateFunction);
}

}  // namespace lockstep

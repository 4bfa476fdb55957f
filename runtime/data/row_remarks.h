// Collects what the user should know about a data set's rows, besides their count.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/data/parsed_row.h"
#include "runtime/data/prepared_data.h"
#include "runtime/data/text_tools.h"

namespace lockstep {

// Counts rows of some kind, and names the first few. It names no folder, as the cache keeps it.
class RowTally {
 public:
  explicit RowTally(const RowSource& source) : names_files_(source.files.size() > 1) {}

  void add(const ParsedRow& row);
  int64_t count() const { return count_; }
  // "on line 3", or "on lines 3, 8 and more".
  std::string where() const;

 private:
  bool names_files_;
  int64_t count_ = 0;
  std::vector<std::string> places_;
};

class RowRemarks {
 public:
  RowRemarks(const RowSource& source, const DataOptions& options)
      : source_(source), options_(options), empty_replies_(source) {}

  // Takes encoded rows in order, before any is cut. Refuses one that does not go with the others.
  absl::Status add(const ParsedRow& row);

  // Adds to the summary, each remark after "; ", and to the facts.
  void finish(const TextTools* tools, PreparedData& data) const;

 private:
  absl::Status add_pair(const ParsedRow& row);
  std::string about_template(const TextTools& tools) const;

  const RowSource& source_;
  const DataOptions& options_;
  std::map<std::string, RowTally> by_remark_;
  bool has_text_ = false;
  std::set<std::string> unread_fields_;
  RowTally empty_replies_;
  int64_t equal_replies_ = 0;
  int64_t common_starts_ = 0;
  std::string first_without_prompt_;
  std::string first_with_prompt_;
  int64_t bare_conversations_ = 0;
  int64_t bare_strings_ = 0;
  std::optional<TokenIds> first_labels_;  // Of the first row that got a template.
};

}  // namespace lockstep

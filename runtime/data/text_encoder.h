// Gives rows of text their token ids. The tokenizer is loaded at the first text.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "common/status.h"
#include "runtime/data/parsed_row.h"
#include "runtime/data/text_tools.h"

namespace lockstep {

// Threads may use it at once.
class TextEncoder {
 public:
  // `options` must outlive it.
  explicit TextEncoder(const DataOptions& options) : options_(options) {}

  // Fills in each row's pair or example, which has no label if the row has nothing to learn.
  absl::Status encode(std::span<ParsedRow> rows);

  // Null until there has been text.
  const TextTools* tools() const;

 private:
  absl::StatusOr<const TextTools*> load(const std::string& place);

  const DataOptions& options_;
  mutable std::mutex mutex_;
  std::optional<absl::StatusOr<TextTools>> tools_;
};

}  // namespace lockstep

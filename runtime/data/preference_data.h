// DPO data: from a user's file to rows of token ids.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/data/packing.h"

namespace lockstep {

// None of the three is empty. The replies include their closing EOS.
struct PreferencePair {
  std::vector<int32_t> prompt;
  std::vector<int32_t> chosen;
  std::vector<int32_t> rejected;

  // Neither reply's last token is an input, and the prompt's last token starts both replies.
  int64_t positions() const {
    return static_cast<int64_t>(prompt.size() + chosen.size() + rejected.size()) - 1;
  }
};

using PreferenceRow = std::vector<PreferencePair>;

struct PreferenceOptions {
  std::filesystem::path file;
  // Finds the tokenizer's folder or file. Called at most once, and only if a row holds text.
  std::function<absl::StatusOr<std::filesystem::path>()> find_tokenizer;
  std::string chat_template;  // Empty, "chatml" or "llama3".
  int64_t vocabulary_size = 0;
  int64_t row_length = 0;    // At least 2.
  int64_t prompt_limit = 0;  // At least 1. May be as large as the row, or larger.
  Packing packing = Packing::kNone;
};

struct PreferenceData {
  std::vector<PreferenceRow> rows;  // Never empty.
  // One line for the user: the pairs and rows, and whatever was cut or dropped.
  std::string report;
};

absl::StatusOr<PreferenceData> load_preference_data(const PreferenceOptions& options);

}  // namespace lockstep

// What a job's keys say about turning its text into tokens.
#pragma once

#include <filesystem>

#include "runtime/data/dataset.h"
#include "runtime/engine/engine.h"

namespace lockstep {

// They refer to the program's job. The date is today's unless the job gives one. `notes` gets
// whole lines.
absl::StatusOr<DataOptions> data_options_of(const Program& program, std::string& notes);

// Edits the tokenizer's files in `folder`, so that they have the job's template and EOS.
absl::Status record_text_settings(const DataOptions& options, const std::filesystem::path& folder);

}  // namespace lockstep

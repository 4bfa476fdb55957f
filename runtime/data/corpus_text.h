// Tokenizes the documents of a pretraining corpus, each into one sequence.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/data/prepared_data.h"
#include "runtime/data/text_encoder.h"

namespace lockstep {

absl::StatusOr<PreparedData> prepare_documents(const RowSource& source, const DataOptions& options,
                                               TextEncoder& encoder);

// Each file holds rows, or else a document a line.
absl::StatusOr<PreparedData> prepare_text_files(const std::string& name,
                                                const std::vector<std::filesystem::path>& files,
                                                const DataOptions& options, TextEncoder& encoder);

}  // namespace lockstep

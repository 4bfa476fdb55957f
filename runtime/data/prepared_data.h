// A data set once it is token ids, and the file that keeps one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/data/sequences.h"

namespace lockstep {

struct PreparedData {
  std::shared_ptr<const Sequences> sequences;  // Packed rows, or documents.
  uint64_t fingerprint = 0;
  std::string summary;  // For the report. It names no folder.
  TextFacts facts;
};

// The file appears whole or not at all. Only this build on this kind of machine has to read it.
absl::Status write_prepared(const PreparedData& data, const std::filesystem::path& file);

// Checks all its bytes. The data stays readable if the file is deleted.
absl::StatusOr<PreparedData> read_prepared(const std::filesystem::path& file);

}  // namespace lockstep

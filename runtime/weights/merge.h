// `lockstep merge`: an adapter and its base model as one Hugging Face folder.
#pragma once

#include <filesystem>
#include <ostream>

#include "common/element_type.h"
#include "common/status.h"

namespace lockstep {

struct MergeOptions {
  std::filesystem::path adapter;
  std::filesystem::path output;
  std::string base;  // In place of the one that the adapter names.
  // Sixteen bits would round away much of what the adapter adds.
  ElementType type = ElementType::kFloat32;
};

// It holds one layer's adapter and a few rows of one weight at a time.
absl::Status merge_adapter(const MergeOptions& options, std::ostream& log);

}  // namespace lockstep

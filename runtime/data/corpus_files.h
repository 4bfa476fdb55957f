// Finds the files of a pretraining corpus, and reads them as sequences of tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/data/progress.h"
#include "runtime/data/sequences.h"
#include "runtime/data/text_encoder.h"

namespace lockstep {

// Up to this size, all of a mapped corpus is checked and fingerprinted before training.
inline constexpr int64_t kMostTokensScanned = int64_t{1} << 27;

struct Corpus {
  std::shared_ptr<const Sequences> sequences;
  uint64_t fingerprint = 0;
  int64_t empty_documents = 0;  // Rows of `text` that were dropped.
};

// `path` is that of a CorpusSource.
absl::StatusOr<Corpus> open_corpus(const std::filesystem::path& path, const DataOptions& options,
                                   TextEncoder& encoder, Progress& progress);

}  // namespace lockstep

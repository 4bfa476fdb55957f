// Finds the files of a pretraining corpus, and reads them as sequences of tokens.
#pragma once

#include <cstdint>

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/data/prepared_data.h"
#include "runtime/data/text_encoder.h"

namespace lockstep {

// Up to this size, all of a mapped corpus is checked and fingerprinted before training.
inline constexpr int64_t kMostTokensScanned = int64_t{1} << 27;

// Its summary is empty, or starts with "; ".
absl::StatusOr<PreparedData> open_corpus(const CorpusSource& source, const DataOptions& options,
                                         TextEncoder& encoder);

}  // namespace lockstep

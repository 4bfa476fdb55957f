// The `.bin` + `.idx` pairs that Megatron-LM and PaddleNLP write.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "common/status.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/progress.h"
#include "runtime/data/sequences.h"

namespace lockstep {

// Maps `prefix`.idx and `prefix`.bin, and checks the whole index. Token ids are checked against
// the vocabulary as they are read. The sequences' lengths are added to `lengths`.
absl::StatusOr<std::unique_ptr<Sequences>> open_indexed_tokens(const std::string& prefix,
                                                               int64_t vocabulary_size,
                                                               Fingerprint& lengths,
                                                               Progress& progress);

}  // namespace lockstep

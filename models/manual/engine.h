#pragma once

#include "models/manual/memory.h"

namespace lockstep::manual {

// One rank of a 1F1B pipeline, which with one stage is plain gradient accumulation.
absl::StatusOr<std::unique_ptr<Engine>> make_engine(std::shared_ptr<const Setup> setup,
                                                    int64_t arena_bytes, Device& device,
                                                    Transport& transport);

}  // namespace lockstep::manual

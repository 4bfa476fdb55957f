// Keeps prepared data by the content of all that went into it, so that it is prepared only once.
#pragma once

#include <filesystem>
#include <string>

#include "absl/functional/function_ref.h"

#include "common/status.h"
#include "runtime/data/prepared_data.h"

namespace lockstep {

// From LOCKSTEP_CACHE, or else in the user's cache. Empty if there is to be none.
std::filesystem::path default_cache_folder();

// What `prepare` gives, from the cache if it is there. Of several processes that ask at once, one
// prepares and the others wait. `purpose` tells apart the ways of preparing one source. A cache
// that is damaged or cannot be written only costs time.
absl::StatusOr<PreparedData> prepare_once(
    const RowSource& source, const std::string& purpose, const DataOptions& options,
    absl::FunctionRef<absl::StatusOr<PreparedData>()> prepare);

}  // namespace lockstep

// Hashes of state that do not depend on the layout.
//
// A tensor's digest is the wrapping sum of a hash of each real element and its index, so ranks hash
// their own shards and the results are added. It finds accidents, and is not cryptographic.
#pragma once

#include "runtime/engine/cluster.h"

namespace lockstep {

// By the weight's name.
using Digests = std::map<std::string, uint64_t>;

absl::StatusOr<Digests> digest_tensors(Cluster& cluster, StateRole role);
// Their sum.
absl::StatusOr<uint64_t> digest_of_all(Cluster& cluster, StateRole role);

// Those digests cover only each shard's owner. This names a weight of which two processes hold
// unequal copies, as a clause. It is empty if there is none.
absl::StatusOr<std::string> find_unequal_copy(Cluster& cluster, StateRole role);

// Of all parameters and optimizer state.
absl::StatusOr<std::string> digest_state(Cluster& cluster);

std::string format_digest(uint64_t digest);

}  // namespace lockstep

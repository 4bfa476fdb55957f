#pragma once

namespace lockstep {

// An attribute of a global: the dimensions that ls-cut-grains must not pad. A backward pass can
// forbid padding that the forward pass alone would allow, and a sampler shares that step's weights.
inline constexpr char kUnpaddedName[] = "ls.unpadded";

}  // namespace lockstep

#include "runtime/cpu/simd/avx512_target.h"
#include "runtime/cpu/simd/instantiate.h"

namespace lockstep::cpu {
namespace {

struct Tag;
constexpr Primitives kPrimitives = simd::instantiate<simd::Avx512Target<Tag>>("avx512");

}  // namespace

const Primitives& avx512_primitives() { return kPrimitives; }

}  // namespace lockstep::cpu

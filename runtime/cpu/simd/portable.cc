#include "runtime/cpu/simd/generic_target.h"
#include "runtime/cpu/simd/instantiate.h"

namespace lockstep::cpu {
namespace {

struct Tag;
using FourFloats = float __attribute__((vector_size(16)));
using Portable = simd::GenericTarget<Tag, FourFloats, 4, 2>;

constexpr Primitives kPrimitives = simd::instantiate<Portable>("portable");

}  // namespace

const Primitives& portable_primitives() { return kPrimitives; }

}  // namespace lockstep::cpu

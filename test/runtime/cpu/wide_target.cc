// AVX-512's tile shape in generic vectors, so that its indexing is tested on any processor.
#include "runtime/cpu/simd/generic_target.h"
#include "runtime/cpu/simd/instantiate.h"
#include "test/runtime/cpu/kernel_runner.h"

namespace lockstep::testing {
namespace {

struct Tag;
using SixteenFloats = float __attribute__((vector_size(64)));

constexpr cpu::Primitives kPrimitives =
    cpu::simd::instantiate<cpu::simd::GenericTarget<Tag, SixteenFloats, 6, 4>>("wide");

}  // namespace

const cpu::Primitives& wide_primitives() { return kPrimitives; }

}  // namespace lockstep::testing

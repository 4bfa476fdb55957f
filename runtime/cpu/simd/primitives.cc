#include "runtime/cpu/simd/primitives.h"

namespace lockstep::cpu {

std::vector<const Primitives*> supported_primitives() {
  std::vector<const Primitives*> supported;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    if (__builtin_cpu_supports("avx512bf16")) {
      supported.assign(amx_primitives() != nullptr ? 1 : 0, amx_primitives());
      supported.push_back(&avx512_bf16_primitives());
    }
    supported.push_back(&avx512_primitives());
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    supported.push_back(&avx2_primitives());
  }
#endif
  supported.push_back(&portable_primitives());
  return supported;
}

absl::StatusOr<const Primitives*> select_primitives(const std::string& name) {
  std::string names;
  for (const Primitives* primitives : supported_primitives()) {
    if (name == "auto" || name == primitives->name) {
      return primitives;
    }
    absl::StrAppend(&names, primitives->name, ", ");
  }
  return refusal("this processor cannot run the ", name, " kernels.\n  Use one of: ", names,
                 "auto.");
}

}  // namespace lockstep::cpu

#include "ops/common/cpu/isa.h"

#include <algorithm>
#include <string>

#include <ATen/Version.h>

namespace hotops::ops::cpu {

Isa supported_isa() {
#ifdef __x86_64__
  // Every processor with these two has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

Isa chosen_isa() {
  static const Isa chosen = [] {
    const std::string name = at::get_cpu_capability();
    const Isa torchs = name == "AVX512" ? Isa::kAvx512
                       : name == "AVX2" ? Isa::kAvx2
                                        : Isa::kBaseline;
    return std::min(torchs, supported_isa());
  }();
  return chosen;
}

}  // namespace hotops::ops::cpu

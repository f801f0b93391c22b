// The choice among the builds of the inner loops, one for each instruction set.
#pragma once

namespace hotops::ops::cpu {

enum class Isa { kBaseline, kAvx2, kAvx512 };

/// The widest that this processor runs.
Isa supported_isa();

/// The one that torch uses, which ATEN_CPU_CAPABILITY sets, but never wider than is supported.
Isa chosen_isa();

}  // namespace hotops::ops::cpu

/// Declares a function, given its type, in each build's namespace.
#define HOTOPS_DECLARE_PER_ISA(Type, name) \
  namespace baseline {                     \
  Type name;                               \
  }                                        \
  namespace avx2 {                         \
  Type name;                               \
  }                                        \
  namespace avx512 {                       \
  Type name;                               \
  }

/// The build of such a function for an `Isa`.
#ifdef __x86_64__
#define HOTOPS_FOR_ISA(isa, name)                           \
  ((isa) == ::hotops::ops::cpu::Isa::kAvx512 ? avx512::name \
   : (isa) == ::hotops::ops::cpu::Isa::kAvx2 ? avx2::name   \
                                             : baseline::name)
#else
#define HOTOPS_FOR_ISA(isa, name) (static_cast<void>(isa), baseline::name)
#endif

// The gates' inner loops, which see dense arrays only.
#pragma once

#include <cstdint>

#include "ops/common/cpu/isa.h"
#include "ops/gate/problem.h"

namespace hotops::ops::gate::cpu {

struct Arrays {
  const void* inputs[3]{};
  void* results[2]{};
  int64_t count = 0;
};

using Kernel = void(const Arrays& arrays, double beta);
using ChooseKernel = Kernel*(Gate gate, Dtype dtype);

HOTOPS_DECLARE_PER_ISA(ChooseKernel, gate_kernel)

}  // namespace hotops::ops::gate::cpu

// The gates' inner loops, which see dense arrays only.
#pragma once

#include <cstdint>

#include "ops/common/cpu/isa.h"
#include "ops/gate/problem.h"

namespace hotops::ops::gate::cpu {

using namespace ops::cpu;

struct GateArrays {
  const void* inputs[3]{};
  void* results[2]{};
  int64_t count = 0;
};

using GateKernel = void(const GateArrays& arrays, double beta);
using ChooseGateKernel = GateKernel*(Gate gate, Dtype dtype);

HOTOPS_DECLARE_PER_ISA(ChooseGateKernel, gate_kernel)

}  // namespace hotops::ops::gate::cpu

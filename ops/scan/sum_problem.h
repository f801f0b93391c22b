// A cumulative sum as the CPU and CUDA kernels receive it.
#pragma once

#include <cstdint>

#include "ops/scan/problem.h"

namespace hotops::ops::scan {

enum class MaskPlace : uint8_t { kNone, kBeforeScan, kAfterScan };

/// x -> result is one of: T -> T for half, bfloat16, float, double, int32 and int64; bool, uint8 or
/// int32 -> int64. The mask is bool, uint8 or of x's dtype. An integer product wraps in the dtype
/// of x. A mask after the scan needs a floating-point x. A dense x may be the result too.
struct SumProblem : Problem {
  MaskPlace mask_place = MaskPlace::kNone;
  bool drop_masked = false;  ///< Select by `mask != 0` instead of multiplying.

  Operand& x() { return operands[0]; }
  Operand& mask() { return operands[1]; }
  const Operand& x() const { return operands[0]; }
  const Operand& mask() const { return operands[1]; }
};

}  // namespace hotops::ops::scan

// A scan as the CPU and CUDA kernels receive it.
#pragma once

#include <cstdint>

#include "ops/common/operand.h"

namespace hotops::ops::scan {

enum class MaskPlace : uint8_t { kNone, kBeforeScan, kAfterScan };

/// The result is a non-empty contiguous (outer, length, inner) array, scanned along `length`.
///
/// x -> result is one of: T -> T for half, bfloat16, float, double, int32 and int64; bool, uint8 or
/// int32 -> int64. The mask is bool, uint8 or of x's dtype. An integer product wraps in
/// the dtype of x. A mask after the scan needs a floating-point x. `x.data` may be `result`, if x
/// is dense.
struct ScanProblem {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  Operand x;
  Operand mask;
  void* result = nullptr;
  Dtype result_dtype = Dtype::kFloat;
  MaskPlace mask_place = MaskPlace::kNone;
  bool drop_masked = false;  ///< Select by `mask != 0` instead of multiplying.
  bool reverse = false;
  bool exclusive = false;
  bool turned = false;  ///< GPU only: the result is stored as (outer, inner, length).
};

}  // namespace hotops::ops::scan

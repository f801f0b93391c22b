// A rotary embedding as the CPU and CUDA kernels receive it.
#pragma once

#include <cstdint>

#include "ops/common/operand.h"

namespace hotops::ops::rotary {

/// With h = width / 2, rounded down, and turn(v) = cat(-v[h:], v[:h]), each row of the result is
/// x * cos + turn(x) * sin. The backward pass is the transposed map: x * cos + turn_back(x * sin),
/// where turn_back undoes turn.
///
/// All tensors share one dtype: half, bfloat16 or float. No size is zero. The result is dense and
/// fresh from the allocator. An input is an Operand whose flat index is the number of a row in the
/// result's memory, and gives where its own row starts. The row's elements are contiguous.
struct Problem {
  bool is_backward = false;
  int64_t rows = 1;
  int64_t width = 1;
  Operand x;
  Operand cos;
  Operand sin;
  void* result = nullptr;
};

}  // namespace hotops::ops::rotary

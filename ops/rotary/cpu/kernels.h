// The inner loop of a rotary embedding, which sees evenly spaced rows only.
#pragma once

#include <cstdint>

#include "ops/common/cpu/isa.h"
#include "ops/common/operand.h"

namespace hotops::ops::rotary::cpu {

/// In elements from `data`, row r starts at r * pitch.
struct Rows {
  const void* data = nullptr;
  int64_t pitch = 0;
};

/// `count` neighbouring rows of the result, and the rows that they are made from.
struct Run {
  bool is_backward = false;
  int64_t count = 0;
  int64_t width = 0;
  Rows x;
  Rows cos;
  Rows sin;
  void* result = nullptr;
};

using Kernel = void(const Run& run);
using ChooseKernel = Kernel*(Dtype dtype);

HOTOPS_DECLARE_PER_ISA(ChooseKernel, rotary_kernel)

}  // namespace hotops::ops::rotary::cpu

// An element-wise gate as the CPU and CUDA kernels receive it.
#pragma once

#include <array>
#include <cstdint>

#include "ops/common/operand.h"

namespace hotops::ops::gate {

enum class Gate : uint8_t {
  kSwish,           ///< (x) -> y
  kSwishBackward,   ///< (x, grad) -> dx
  kSwiglu,          ///< (gate, up) -> y
  kSwigluBackward,  ///< (gate, up, grad) -> (dgate, dup)
};

constexpr int input_count(Gate gate) {
  return gate == Gate::kSwish ? 1 : gate == Gate::kSwigluBackward ? 3 : 2;
}
constexpr int result_count(Gate gate) { return gate == Gate::kSwigluBackward ? 2 : 1; }

/// Inputs and results share one dtype: half, bfloat16, float or double. Results are dense, fresh
/// from the allocator and not empty.
struct Problem {
  Gate gate = Gate::kSwish;
  int64_t count = 0;
  double beta = 1.0;
  std::array<Operand, 3> inputs;
  std::array<void*, 2> results{};
};

}  // namespace hotops::ops::gate

#pragma once

#include <algorithm>

#include "ops/scan/cuda/footprint.h"
#include "ops/scan/sum_problem.h"

namespace hotops::ops::scan::cuda {

/// That of the policy in sum.cuh which serves `problem`.
inline Footprint sum_footprint(const SumProblem& problem) {
  const bool masked = problem.mask_place != MaskPlace::kNone;
  const int result_bytes = size_of(problem.result_dtype);
  const int value_bytes = std::max(result_bytes, 4);
  // A 16-bit element times a weight is not exact in 16 bits, so it is staged in fp32.
  const bool weighted = masked && problem.mask().dtype != Dtype::kBool;
  return {.input_bytes = {size_of(problem.x().dtype), masked ? size_of(problem.mask().dtype) : 0},
          .staged_bytes = {weighted ? value_bytes : result_bytes},
          .result_bytes = result_bytes,
          .value_bytes = value_bytes,
          .node_bytes = node_bytes_for(value_bytes, is_floating(problem.result_dtype))};
}

}  // namespace hotops::ops::scan::cuda

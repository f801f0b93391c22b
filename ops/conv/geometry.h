// What convolutions and pooling share: from an input and the options of its windows to a Problem.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/conv/problem.h"

namespace hotops::ops::conv {

/// Each list has one number for each of the last `dims` dims of x, or one for all.
struct WindowOptions {
  int64_t dims;
  c10::SymIntArrayRef taps;
  c10::SymIntArrayRef stride;
  c10::SymIntArrayRef padding;
  c10::SymIntArrayRef dilation;
  bool ceil_mode = false;  ///< A last window may reach past the padding.
};

/// Sets the batch and the axes. Fails unless the options are valid, and x is a CPU tensor of FP32
/// planes, with or without a batch dim: stock would keep a channels-last tensor so.
bool describe_windows(const at::Tensor& x, const WindowOptions& options, Problem& problem);

/// The sizes of the result, which has a batch dim if x has.
c10::DimVector result_sizes(const Problem& problem, const at::Tensor& x, int64_t dims);

/// Runs a problem that has all but x and y, and gives y.
at::Tensor run_on_cpu(Problem problem, const at::Tensor& x, int64_t dims);

}  // namespace hotops::ops::conv

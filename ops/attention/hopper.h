// The Hopper route, on FP32 CUDA tensors and without dropout.
#pragma once

#include "ops/attention/arguments.h"

namespace hotops::ops::attention {

/// One of ops::reasons, or nullptr if our kernels take the call. It never throws for bad input,
/// which goes to stock for its error.
const char* why_stock(const Arguments& arguments);

/// The statistics may be undefined unless they are kept. A result that is not laid out as
/// `empty_result` is gets copied.
Forward forward_on_hopper(const Arguments& arguments, bool keeps_statistics);

/// Repeatable gradients, in the shapes of query, key and value. One that is not wanted may be
/// undefined, and one that is not laid out as `empty_gradient` is gets copied.
Gradients backward_on_hopper(const at::Tensor& grad, const Arguments& arguments,
                             const at::Tensor& result, const at::Tensor& statistics, Wanted wanted);

}  // namespace hotops::ops::attention

// Turns a model into its float64 twin, which tells which of two differing results is the exact one.
#pragma once

#include <torch/csrc/jit/api/module.h>

namespace hotops::graphs::verification {

/// In float64 or complex128 if it is floating-point or complex, and else as it is.
at::Tensor widened(const at::Tensor& tensor);

/// Widens every tensor inside `value`, in place.
void widen_tensors(const c10::IValue& value);

/// Widens the weights, the constants, and the dtypes that the code names, in place.
torch::jit::Module widen_model(const torch::jit::Module& model);

}  // namespace hotops::graphs::verification

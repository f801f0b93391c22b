// Turns a model into its float64 twin, which tells which of two differing results is the exact one.
#pragma once

#include <torch/csrc/jit/api/module.h>

namespace hotops::graphs::passes {

/// In float64 if it is floating-point, and else as it is.
at::Tensor widened(const at::Tensor& tensor);

/// Converts every floating-point tensor inside `value`, in place.
void widen_tensors(const c10::IValue& value);

/// Converts the weights, the constants, and the dtypes that the code names, in place.
torch::jit::Module widen_model(const torch::jit::Module& model);

}  // namespace hotops::graphs::passes

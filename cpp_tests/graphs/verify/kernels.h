// Faulty operators for verification to find.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace hotops::testing {

/// Replaces an operator's CPU kernel for as long as the result lives.
template <typename Kernel>
torch::Library with_kernel(const char* space, const char* name, Kernel kernel) {
  torch::Library library(torch::Library::IMPL, space, c10::DispatchKey::CPU, __FILE__, __LINE__);
  library.impl(name, kernel);
  return library;
}

inline at::Tensor right_swish(const at::Tensor& x, double beta) {
  return x.mul(x.mul(beta).sigmoid());
}

/// Makes hotops::swish 1% too large.
inline torch::Library with_wrong_swish() {
  return with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    return right_swish(x, beta).mul(1.01);
  });
}

}  // namespace hotops::testing

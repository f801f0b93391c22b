// What `hotops doctor` asks of each operator.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "hotops/arguments.h"

namespace hotops::graphs::driver {

/// Both functions get two square matrices of numbers between 0 and 1, which on a GPU are large
/// enough for our own kernels.
struct SelfTest {
  const char* name;
  Arguments (*arguments)(const at::Tensor& a, const at::Tensor& b);
  /// The stock expression's results, in the dtype of `a` and `b`.
  std::vector<at::Tensor> (*stock)(const at::Tensor& a, const at::Tensor& b);
};

/// One for each public operator.
const std::vector<SelfTest>& self_tests();

}  // namespace hotops::graphs::driver

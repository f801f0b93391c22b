#pragma once

#include <cstdint>

#include "ops/matmul/cpu/kernels.h"

namespace hotops::ops::matmul::cpu {

/// c = epilogue(a @ b), with a of m x k, b of k x n, and no size zero. Each operand has a stride of
/// 1, and c is contiguous.
struct Product {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  split::Matrix<const float> a{};
  split::Matrix<const float> b{};
  Epilogue epilogue{};
  float* c = nullptr;
};

ChooseKernels* chosen_kernels();

/// The order of an element's sum depends on k alone.
void multiply(const Product& product, ChooseKernels* choose = chosen_kernels());

}  // namespace hotops::ops::matmul::cpu

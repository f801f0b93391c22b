// The loops before and after the innermost one: packing an operand, and the epilogue.
#pragma once

#include <cstdint>

#include "ops/common/activation.h"
#include "ops/common/cpu/isa.h"
#include "ops/common/cpu/multiply.h"
#include "ops/split/shape.h"

namespace hotops::ops::matmul::cpu {

/// Copies `rows` x `columns` elements to rows that are `pitch` apart. One stride of `from` is 1.
using Pack = void(split::Matrix<const float> from, int64_t rows, int64_t columns, float* to,
                  int64_t pitch);

/// c = activation(sums + bias) * factor + residual, less each step whose pointer is null.
struct Epilogue {
  const float* bias = nullptr;  ///< One contiguous row.
  Activation activation = Activation::kNone;
  const float* factor = nullptr;  ///< Laid out as c is, and so is the residual.
  const float* residual = nullptr;
};

/// Sums on their way into a part of c.
struct Output {
  const float* sums = nullptr;
  int64_t sums_pitch = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  float* c = nullptr;
  int64_t pitch = 0;
  bool continues = false;  ///< c holds the sums over an earlier part of K, which are added first.
  Epilogue epilogue;
};

struct Kernels {
  int64_t lanes;  ///< The floats in a vector.
  Pack* pack;
  ops::cpu::Multiply* multiply;
  void (*finish)(const Output& output);
};

using ChooseKernels = Kernels();

HOTOPS_DECLARE_PER_ISA(ChooseKernels, product_kernels)

}  // namespace hotops::ops::matmul::cpu

// From tensors to the CPU's kernels.
#pragma once

#include "ops/conv/arguments.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv {

/// Takes any call. One that is not valid goes to stock, which says what is wrong with it.
class CpuConvolution {
 public:
  explicit CpuConvolution(const Convolution& call);

  /// One of ops::reasons, or null if our kernels take the convolution.
  const char* why_stock() const { return why_stock_; }

  /// Whether they take it, and these parts of an epilogue too, which may be undefined.
  bool takes_terms(at::TensorList per_channel) const;
  bool takes_residual(const at::Tensor& residual) const;

  /// For an epilogue of parts that they take.
  at::Tensor run(const Epilogue& epilogue) const;

 private:
  int64_t dims() const { return call_.weight.dim() - 2; }
  bool describe();

  const Convolution& call_;
  Problem problem_;
  const char* why_stock_;
};

}  // namespace hotops::ops::conv

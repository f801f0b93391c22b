// From tensors to our kernels, on either device.
#pragma once

#include "ops/conv/arguments.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv {

/// A convolution, and as much of an epilogue as our kernels take. It accepts any call. One that is
/// not valid goes to stock, which says what is wrong with it.
class FusedConvolution {
 public:
  /// With `any_layout`, the result is channels-last if a network that starts so gains by it.
  explicit FusedConvolution(const Convolution& call, bool any_layout = false);

  /// One of ops::reasons, or null if the convolution itself is ours or, on a GPU, may be.
  const char* why_stock() const { return why_stock_; }

  /// Whether `run` may be called. On a GPU the epilogue is ours even after stock's convolution.
  bool takes_epilogue() const { return takes_epilogue_; }

  /// Whether it takes an epilogue with these parts, which may be undefined.
  bool takes_terms(at::TensorList per_channel) const;
  bool takes_residual(const at::Tensor& residual) const;

  /// As in route.h. Never on a CPU, or for a call that is stock's.
  bool beats_compiled_code(bool saves_a_pass) const;

  /// For an epilogue of parts that it takes.
  at::Tensor run(const Epilogue& epilogue) const;

 private:
  int64_t dims() const { return call_.weight.dim() - 2; }
  bool describe();
  bool gains_channels_last() const;
  const char* why_stock_on_gpu() const;
  at::Tensor run_on_gpu(Problem problem) const;

  const Convolution& call_;
  Problem problem_;
  const char* why_stock_;
  bool takes_epilogue_ = false;
};

}  // namespace hotops::ops::conv

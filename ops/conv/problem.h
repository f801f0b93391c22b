// One FP32 convolution, as the kernels see it.
#pragma once

#include <array>
#include <cstdint>

#include "ops/conv/nonlinearity.h"

namespace hotops::ops::conv {

/// One spatial dim. Output o reads the inputs o * stride - padding + tap * dilation.
struct Axis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t pitch = 1;  ///< The elements between neighbours in x. On a CPU, 1 for the last axis.
};

/// Each has one value for each output channel, or is null.
struct ChannelTerms {
  const float* bias = nullptr;
  const float* mean = nullptr;  ///< Of a batch norm, which has a variance too.
  const float* variance = nullptr;
  double eps = 0;
  const float* scale = nullptr;
  const float* shift = nullptr;
};

enum class Kind : uint8_t {
  kProduct,
  kDepthwise,   ///< Each group is one channel, in and out.
  kMaxPool,     ///< The same, with no weight: a window's largest value stands for its sum.
  kTransposed,  ///< Always stock's. Only the sizes of y mean anything.
};

/// y = activation((x ⋆ weight + bias - mean) / sqrt(variance + eps) * scale + shift + residual).
/// No size is zero. x has any strides. The weight, the residual and y are dense, and on a CPU they
/// are contiguous.
struct Problem {
  Kind kind = Kind::kProduct;
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t in_channels = 1;  ///< In each group, and so are the output channels.
  int64_t out_channels = 1;
  std::array<Axis, 3> axes{};  ///< With fewer dims, the first ones have size 1.
  int64_t batch_pitch = 0;
  int64_t channel_pitch = 0;
  bool is_channels_last = false;         ///< y and the residual are (pixel, channel).
  bool is_weight_channels_last = false;  ///< The weight is (out channel, tap, in channel).
  bool changes_layout = false;  ///< y is channels-last though no operand is, so stock's is copied.

  const float* x = nullptr;
  const float* weight = nullptr;
  ChannelTerms terms{};
  const float* residual = nullptr;
  Nonlinearity activation{};
  float* y = nullptr;

  constexpr int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  /// The terms of each sum.
  constexpr int64_t depth() const { return in_channels * taps(); }
  /// The output pixels of one image.
  constexpr int64_t plane() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
  constexpr int64_t pixels() const { return batch * plane(); }
  constexpr int64_t channels() const { return groups * out_channels; }
  constexpr bool has_epilogue() const {
    return terms.bias || terms.mean || terms.scale || terms.shift || residual ||
           !activation.is_none();
  }
};

}  // namespace hotops::ops::conv

// What the strides of a norm's tensors allow.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "ops/common/operand.h"

namespace hotops::ops::norm {

/// The rows of a plain tensor that is broadcast to `sizes`, as problem.h describes them. Empty if
/// their elements are not contiguous, or there are too many dims.
std::optional<Operand> rows_of(const at::Tensor& tensor, at::IntArrayRef sizes, int64_t width);

/// True only if stock's `x + residual`, which has these sizes, is contiguous. It may be false for a
/// few rare layouts that give a contiguous sum too.
bool has_contiguous_sum(const at::Tensor& x, const at::Tensor& residual, at::IntArrayRef sizes);

/// Stock's RMS norm keeps that format. Its other norms are contiguous.
bool is_channels_last(const at::Tensor& x);

/// Whether a tensor with these sizes could be channels-last.
inline bool may_be_channels_last(at::IntArrayRef sizes) {
  return sizes.size() == 4 || sizes.size() == 5;
}

}  // namespace hotops::ops::norm

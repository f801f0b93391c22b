// The functions of rotary.h, written with stock operators.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

namespace hotops::ops::rotary::stock {

/// Where a turn cuts a tensor in two, and along which dim it joins the parts again.
struct Cut {
  int64_t dim = -1;
  std::optional<int64_t> split = std::nullopt;  ///< By default, half of `dim`, rounded down.
  int64_t cat_dim = -1;
};

/// cat(-x[split:], x[:split])
at::Tensor turn(const at::Tensor& x, const Cut& cut = {});

/// x * cos + turn(x, cut) * sin
at::Tensor sliced_rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin,
                         const Cut& cut);

at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

at::Tensor rotary_backward(const at::Tensor& grad, const at::Tensor& cos, const at::Tensor& sin);

}  // namespace hotops::ops::rotary::stock

#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>

#include "ops/attention/layout.h"
#include "ops/attention/stock_kernels.h"

namespace hotops::ops::attention {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// In elements, what the kernel wants the rows of a mask and of the logsumexp to be multiples of.
constexpr int64_t kMaskAlignment = 8;
constexpr int64_t kLogsumexpAlignment = 32;

int64_t padding(int64_t size, int64_t alignment) {
  return (alignment - size % alignment) % alignment;
}

/// The mask with the shape of the scores, and with aligned rows.
at::Tensor kernel_mask(const Arguments& a) {
  if (!a.mask.defined()) return {};
  const int64_t keys = a.key.size(2);
  const auto is_aligned = [](int64_t offset) { return offset % kMaskAlignment == 0; };
  at::Tensor mask = a.mask;
  if (mask.size(-1) != keys || mask.stride(-1) != 1 || !is_aligned(mask.storage_offset()) ||
      !std::ranges::all_of(mask.strides().slice(0, mask.dim() - 1), is_aligned)) {
    c10::DimVector sizes(mask.sizes());
    sizes.back() = keys + padding(keys, kMaskAlignment);
    mask = mask.new_zeros(sizes).narrow(-1, 0, keys).copy_(a.mask);
  }
  return mask.expand({a.query.size(0), a.query.size(1), a.query.size(2), keys});
}

}  // namespace

WithLogsumexp efficient_forward(const Arguments& a) {
  const auto outputs = at::_scaled_dot_product_efficient_attention(
      a.query, a.key, a.value, or_absent(kernel_mask(a)), /*compute_log_sumexp=*/true,
      /*dropout_p=*/0, a.is_causal, a.scale);
  return {std::get<0>(outputs), std::get<1>(outputs).narrow(2, 0, a.query.size(2))};
}

/// The kernel knows no factor. But all gradients are linear in each row of `grad` as they are in
/// that row's weights, so `grad` takes it.
Gradients efficient_backward(const at::Tensor& grad, const Arguments& a, const at::Tensor& result,
                             const at::Tensor& statistics) {
  const at::Tensor factor = statistics.select(-1, 1);
  const at::Tensor shift = statistics.select(-1, 0).masked_fill(factor.eq(0), kInfinity);
  const at::Tensor logsumexp =
      at::constant_pad_nd(shift, {0, padding(shift.size(2), kLogsumexpAlignment)}, kInfinity);
  const at::Tensor no_seed = at::zeros({}, at::kLong);
  const auto all = at::_scaled_dot_product_efficient_attention_backward(
      grad.mul(factor.unsqueeze(-1)).to(grad.scalar_type()), a.query, a.key, a.value,
      kernel_mask(a), as_result(result, a, Order::kHeadsInside), logsumexp.contiguous(), no_seed,
      no_seed, /*dropout_p=*/0, {true, true, true, false}, a.is_causal, a.scale);
  return {std::get<0>(all), std::get<1>(all), std::get<2>(all)};
}

}  // namespace hotops::ops::attention

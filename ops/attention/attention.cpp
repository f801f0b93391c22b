#include "ops/attention/attention.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "ops/attention/hopper.h"
#include "ops/attention/route.h"
#include "ops/attention/stock.h"
#include "ops/attention/stock_route.h"
#include "ops/common/device.h"
#include "ops/common/route.h"

namespace hotops::ops::attention {
namespace {

/// The reason for a call that our kernels take on no device.
const char* why_never(const Arguments& a) {
  return gpu_of(a.query.device()).has_hopper_kernels ? reasons::kInput : reasons::kDevice;
}

/// Stock's CPU kernel would read past the end of the shorter one.
void check_lengths(const at::Tensor& key, const at::Tensor& value) {
  if (key.dim() < 2 || value.dim() < 2 || key.is_nested() || value.is_nested()) return;
  TORCH_CHECK(!TORCH_GUARD_OR_FALSE(key.sym_size(-2).sym_ne(value.sym_size(-2))),
              "hotops::attention: got ", key.sym_size(-2), " keys and ", value.sym_size(-2),
              " values; key and value must have the same size in dim -2");
}

void check_saved(const char* name, const at::Tensor& x, c10::SymIntArrayRef sizes,
                 at::ScalarType dtype, c10::Device device) {
  TORCH_CHECK(x.sym_sizes() == sizes && x.scalar_type() == dtype && x.device() == device,
              "hotops::_attention_backward: ", name, " is ", x.scalar_type(), x.sizes(), " on ",
              x.device(), ", but the forward pass gives ", dtype, sizes, " on ", device);
}

}  // namespace

std::optional<ResultLayout> accept(const Arguments& a, double dropout) {
  std::optional<ResultLayout> layout = result_layout(a, dropout);
  if (!layout) {
    check_lengths(a.key, a.value);
    return std::nullopt;
  }
  // What no keys or no channels give depends on the version of torch.
  const auto is_zero = [](const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_eq(0)); };
  if (is_zero(a.key.sym_size(-2)) || is_zero(a.key.sym_size(-1))) return std::nullopt;
  // Only stock's fused kernels take both.
  if (a.is_causal && a.mask.defined() && layout->order == Order::kContiguous && !is_empty(a))
    return std::nullopt;
  return layout;
}

at::Tensor attention(const Arguments& a, double dropout) {
  const std::optional<ResultLayout> layout = accept(a, dropout);
  if (!layout) {
    HOTOPS_STOCK_ROUTE(routes::kStock, why_never(a));
    return stock::attention(a.query, a.key, a.value, or_absent(a.mask), dropout, a.is_causal,
                            a.scale, a.enable_gqa)
        .contiguous();
  }
  const Route route = dropout != 0 ? why_never(a) : choose_route(a, *layout);
  if (const Sizes* sizes = std::get_if<Sizes>(&route)) {
    const Forward outputs = forward_on_hopper(a, *layout, *sizes, /*keeps_statistics=*/false);
    return as_result(std::get<0>(outputs), a, layout->order);
  }
  HOTOPS_STOCK_ROUTE(routes::kStock, std::get<const char*>(route));
  return as_result(attention_on_stock(a, dropout), a, layout->order);
}

at::Tensor leave_to_stock(const Arguments& a, double dropout) {
  const auto reason = [&] {
    const bool can_ask = !at::areAnyTensorSubclassLike({a.query, a.key, a.value});
    const char* const own = can_ask && dropout == 0 ? why_stock(a) : nullptr;
    return own ? own : why_never(a);
  };
  HOTOPS_STOCK_ROUTE(routes::kStock, reason());
  return attention_on_stock(a, dropout);
}

ResultLayout checked_layout(const Arguments& a) {
  std::optional<ResultLayout> layout = result_layout(a);
  TORCH_CHECK(layout, "hotops::attention: query ", a.query.sym_sizes(), ", key ", a.key.sym_sizes(),
              ", value ", a.value.sym_sizes(),
              " and the mask, if any, do not fit together in shape, dtype or device");
  return *std::move(layout);
}

Forward forward(const Arguments& a) {
  const ResultLayout layout = checked_layout(a);
  const auto laid_out = [&](const Forward& outputs) {
    return Forward(as_result(std::get<0>(outputs), a, layout.order),
                   std::get<1>(outputs).contiguous());
  };
  const Route route = choose_route(a, layout);
  if (const Sizes* sizes = std::get_if<Sizes>(&route))
    return laid_out(forward_on_hopper(a, layout, *sizes, /*keeps_statistics=*/true));
  HOTOPS_STOCK_ROUTE(routes::kStock, std::get<const char*>(route));
  return laid_out(forward_on_stock(a));
}

Gradients backward(const at::Tensor& grad, const Arguments& a, const at::Tensor& result,
                   const at::Tensor& statistics, Wanted wanted) {
  const at::ScalarType dtype = a.query.scalar_type();
  const ResultLayout layout = checked_layout(a);
  c10::SymDimVector sizes = layout.sizes;
  check_saved("grad", grad, sizes, dtype, a.query.device());
  check_saved("result", result, sizes, dtype, a.query.device());
  sizes.back() = 2;
  check_saved("statistics", statistics, sizes, at::toOpMathType(dtype), a.query.device());

  const auto laid_out = [&](const Gradients& all) {
    const auto one = [&](bool is_wanted, const at::Tensor& gradient) {
      return is_wanted ? as_gradient(gradient.to(dtype)) : grad.new_empty({0});
    };
    const auto& [of_query, of_key, of_value] = all;
    return Gradients(one(wanted[0], of_query), one(wanted[1], of_key), one(wanted[2], of_value));
  };
  const Route route = choose_route(a, layout);
  if (const Sizes* folded = std::get_if<Sizes>(&route))
    return laid_out(
        backward_on_hopper(grad, a, layout, *folded, result, statistics.contiguous(), wanted));
  HOTOPS_STOCK_ROUTE(routes::kStock, std::get<const char*>(route));
  return laid_out(backward_on_stock(grad, a, result, statistics, wanted));
}

}  // namespace hotops::ops::attention

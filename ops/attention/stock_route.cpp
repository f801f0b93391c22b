#include "ops/attention/stock_route.h"

#include <ATen/SDPBackend.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <limits>

#include "ops/attention/layout.h"
#include "ops/attention/route.h"
#include "ops/attention/steps.h"
#include "ops/attention/stock.h"
#include "ops/attention/stock_kernels.h"
#include "ops/common/tensors.h"

namespace hotops::ops::attention {
namespace {

/// Whether another dim ties with the channels for the innermost place, as in sliding windows.
bool has_tied_strides(const at::Tensor& x) {
  const auto is_one = [](const c10::SymInt& n) { return TORCH_GUARD_OR_FALSE(n.sym_eq(1)); };
  return is_one(x.sym_stride(-1)) && !is_one(x.sym_size(-1)) &&
         std::ranges::count_if(x.sym_strides(), is_one) > 1;
}

/// Arguments that own their tensors, and are rewritten into others with the same result.
class Inputs {
 public:
  explicit Inputs(const Arguments& a)
      : query_(a.query),
        key_(a.key),
        value_(a.value),
        mask_(a.mask),
        is_causal_(a.is_causal),
        scale_(a.scale),
        enable_gqa_(a.enable_gqa) {
    // The CPU kernel misreads a float32 mask beside float64 inputs.
    if (mask_.defined() && mask_.scalar_type() == at::kFloat && query_.scalar_type() == at::kDouble)
      mask_ = mask_.to(at::kDouble);
    // It lays its result out like the query, and then takes the channels for innermost.
    if (query_.is_cpu() && has_tied_strides(query_)) query_ = query_.contiguous();
  }

  Arguments get() const { return {query_, key_, value_, mask_, is_causal_, scale_, enable_gqa_}; }

  /// FlashAttention's forward pass scales the scores after it has set some to -inf: the later ones,
  /// and on a GPU those that fill up a tile.
  void make_scale_positive() {
    if (!(is_causal_ || query_.is_cuda()) || !scale_ || static_cast<float>(*scale_) > 0) return;
    const bool is_negative = static_cast<float>(*scale_) < 0;
    query_ = query_.mul(is_negative ? -1 : *scale_);
    scale_ = is_negative ? -*scale_ : 1;
  }

  /// Where no fused kernel of a GPU takes grouped heads, stock would repeat them and then store all
  /// the scores. Once they are repeated, one does.
  void repeat_unfused_heads() {
    if (!enable_gqa_ || !query_.is_cuda() || query_.dim() != 4 || key_.dim() != 4 ||
        value_.dim() != 4 || at::areAnyTensorSubclassLike({query_, key_, value_}) ||
        choice() != at::SDPBackend::math) {
      return;
    }
    for (at::Tensor* x : {&key_, &value_})
      *x = steps::repeat_heads(*x, get()).expand({-1, query_.size(1), -1, -1});
    enable_gqa_ = false;
  }

  /// The kernels take only masks that are added. An expanded one stays small.
  void make_mask_additive() {
    if (!mask_.defined() || mask_.scalar_type() != at::kBool) return;
    mask_ = at::where(unexpanded(mask_, /*kept=*/1), 0.0,
                      query_.new_full({}, -std::numeric_limits<double>::infinity()));
  }

  /// Whether stock picks the kernel of stock_kernels.h for this device.
  bool has_kernel() const {
    return !is_empty(get()) && choice() == (query_.is_cuda() ? at::SDPBackend::efficient_attention
                                                             : at::SDPBackend::flash_attention);
  }

 private:
  at::SDPBackend choice() const {
    return static_cast<at::SDPBackend>(at::_fused_sdp_choice(query_, key_, value_, or_absent(mask_),
                                                             0, is_causal_, scale_, enable_gqa_));
  }

  at::Tensor query_, key_, value_, mask_;
  bool is_causal_;
  std::optional<double> scale_;
  bool enable_gqa_;
};

}  // namespace

at::Tensor attention_on_stock(const Arguments& arguments, double dropout) {
  // cuDNN gives no tensor at all for an empty batch.
  if (arguments.query.is_cuda() && is_empty(arguments)) return steps::attention(arguments);
  Inputs inputs(arguments);
  inputs.make_scale_positive();
  // Another kernel would drop other weights, and few scores are quicker to store.
  const std::optional<int64_t> keys = arguments.key.sym_size(-2).maybe_as_int();
  if (dropout == 0 && (!keys || *keys > kFewKeys)) inputs.repeat_unfused_heads();
  const Arguments a = inputs.get();
  return stock::attention(a.query, a.key, a.value, or_absent(a.mask), dropout, a.is_causal, a.scale,
                          a.enable_gqa);
}

Forward forward_on_stock(const Arguments& arguments) {
  Inputs inputs(arguments);
  inputs.repeat_unfused_heads();
  if (!inputs.has_kernel()) return steps::forward(arguments);
  inputs.make_scale_positive();
  inputs.make_mask_additive();
  auto [result, logsumexp] =
      (arguments.query.is_cuda() ? efficient_forward : flash_forward)(inputs.get());
  return {std::move(result), at::stack({logsumexp, at::ones_like(logsumexp)}, -1)};
}

Gradients backward_on_stock(const at::Tensor& grad, const Arguments& a, const at::Tensor& result,
                            const at::Tensor& statistics, Wanted wanted) {
  Inputs inputs(a);
  inputs.repeat_unfused_heads();
  if (!inputs.has_kernel()) {
    const auto all = steps::gradients(grad, a, {wanted[0], wanted[1], wanted[2], false});
    return {all[0], all[1], all[2]};
  }
  inputs.make_mask_additive();
  if (!a.query.is_cuda()) return flash_backward(grad, inputs.get(), result, statistics);
  const auto [of_query, of_key, of_value] =
      efficient_backward(grad, inputs.get(), result, statistics);
  return {of_query, steps::sum_for(a.key, of_key, a), steps::sum_for(a.value, of_value, a)};
}

}  // namespace hotops::ops::attention

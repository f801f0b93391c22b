// A call that wants a derivative goes one of three ways.
//
//   our operators   `_attention_forward` and `_attention_backward`, which choose a route when they
//                   run: for our kernels, and for stock's CPU kernel, whose gradients they mend.
//   stock's nodes   for all else, with a bypass around its fused kernels for higher derivatives.
//   steps           for forward mode, which no fused kernel has.
#include "registration/common/autograd.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include <algorithm>
#include <bit>

#include "ops/attention/hopper.h"
#include "ops/common/device.h"
#include "registration/attention/operators.h"

namespace hotops::registration::attention {
namespace {

using ops::attention::Order;

/// Inputs start with (query, key, value, mask).
class ReverseFormulas : public Formulas {
 public:
  explicit ReverseFormulas(const Arguments& a)
      : is_causal_(a.is_causal), scale_(a.scale), enable_gqa_(a.enable_gqa) {}

  std::string options() const override {
    return c10::str(is_causal_, enable_gqa_, scale_.has_value(),
                    std::bit_cast<uint64_t>(scale_.value_or(0)));
  }

  Tensors tangents(size_t /*input*/, const Tensor& /*tangent*/,
                   const Saved& /*saved*/) const override {
    TORCH_INTERNAL_ASSERT(false, "hotops::attention: a call with a tangent runs in steps");
  }

 protected:
  Arguments arguments(const Saved& saved) const {
    const TensorList in = saved.inputs;
    return {in[0], in[1], in[2], in[3], is_causal_, scale_, enable_gqa_};
  }

 private:
  bool is_causal_;
  Scale scale_;
  bool enable_gqa_;
};

/// Outputs are (result, statistics). The mask wants no gradient.
struct FusedFormulas final : ReverseFormulas {
  using ReverseFormulas::ReverseFormulas;

  std::string name() const override { return "AttentionBackward"; }

  bool depends(size_t output, size_t input) const override { return output == 0 && input < 3; }

  bool reads_output(size_t /*output*/, Wanted /*wanted*/) const override { return true; }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    const Arguments a = arguments(saved);
    auto [of_query, of_key, of_value] = AttentionBackward::call(
        grads[0], saved.outputs[0], saved.outputs[1], a.query, a.key, a.value, or_absent(a.mask),
        a.is_causal, a.scale, a.enable_gqa, {wanted[0], wanted[1], wanted[2]});
    return {std::move(of_query), std::move(of_key), std::move(of_value), Tensor()};
  }
};

// The bypass is a node on each side of stock's. A backward pass that builds no graph goes straight
// through all three. One that does gets its gradients from steps, and stock's are dropped:
//
//   inputs <-- Valve <-- stock's nodes <-- Bypass <-- result
//      ^-------------------------------------'
//
// Stock's nodes get the gradient even then, since not all of them can do without.

struct ValveFormulas final : ReverseFormulas {
  using ReverseFormulas::ReverseFormulas;

  std::string name() const override { return "AttentionValveBackward"; }

  bool depends(size_t output, size_t input) const override { return output == input; }

  bool reads_input(size_t /*input*/, Wanted /*wanted*/) const override { return false; }

  Tensors gradients(TensorList grads, const Saved& /*saved*/, Wanted /*wanted*/) const override {
    return c10::GradMode::is_enabled() ? Tensors(grads.size()) : grads.vec();
  }
};

/// The fifth input is stock's result.
struct BypassFormulas final : ReverseFormulas {
  using ReverseFormulas::ReverseFormulas;

  std::string name() const override { return "AttentionBypassBackward"; }

  /// Compiled autograd must know beforehand which gradients are left out.
  bool depends(size_t /*output*/, size_t input) const override {
    return input == 4 || c10::GradMode::is_enabled();
  }

  bool reads_input(size_t input, Wanted /*wanted*/) const override { return input < 4; }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    const Tensor grad = laid_out_as_first(grads[0]);
    if (!c10::GradMode::is_enabled()) return {Tensor(), Tensor(), Tensor(), Tensor(), grad};
    const auto all =
        steps::gradients(grads[0], arguments(saved), {wanted[0], wanted[1], wanted[2], wanted[3]});
    return {all[0], all[1], all[2], all[3], grad.detach()};
  }

 private:
  /// A second derivative runs stock's node twice, and cuDNN keeps the strides of the first gradient
  /// that it sees for a shape.
  Tensor laid_out_as_first(const Tensor& grad) const {
    if (!grad.is_cuda() || grad.itemsize() != 2 || at::isTensorSubclassLike(grad)) return grad;
    if (first_strides_.empty() && grad.is_non_overlapping_and_dense())
      first_strides_ = grad.strides().vec();
    if (first_strides_.empty() || grad.strides() == first_strides_) return grad;
    return grad.new_empty_strided(grad.sizes(), first_strides_).copy_(grad);
  }

  mutable std::vector<int64_t> first_strides_;
};

/// `detach` shares the version counter, so that changing a saved tensor in place is still noticed.
Tensor stock_with_bypass(const Arguments& a) {
  const auto [query, key, value, mask] =
      differentiate(std::make_shared<ValveFormulas>(a), {a.query, a.key, a.value, a.mask}, [&] {
        return std::tuple(a.query.detach(), a.key.detach(), a.value.detach(),
                          a.mask.defined() ? a.mask.detach() : Tensor());
      });
  const Tensor result = ops::attention::leave_to_stock(
      {query, key, value, mask, a.is_causal, a.scale, a.enable_gqa}, /*dropout=*/0);
  return differentiate(std::make_shared<BypassFormulas>(a),
                       {a.query, a.key, a.value, a.mask, result}, [&] { return result.detach(); });
}

template <class Predicate>
bool any_input(const Arguments& a, Predicate holds) {
  return holds(a.query) || holds(a.key) || holds(a.value) || (a.mask.defined() && holds(a.mask));
}

/// Under torch.func, an outer transform may want a derivative that cannot be seen from here.
bool is_transformed(const Tensor& x) { return x.key_set().has(DispatchKey::FuncTorchGradWrapper); }

bool takes_our_operators(const Arguments& a, Order order) {
  if (wants_gradient(a.mask)) return false;
  if (!a.query.is_cuda()) return order != Order::kContiguous;
  if (a.query.scalar_type() != at::kFloat) return false;
  // While a graph is traced, its routes are still open.
  if (any_input(a, at::isTensorSubclassLike))
    return ops::gpu_of(a.query.device()).has_hopper_kernels;
  return why_stock(a) == nullptr;
}

Tensor attention_autograd(c10::DispatchKeySet keys, const Tensor& query, const Tensor& key,
                          const Tensor& value, const OptionalTensor& mask, double dropout,
                          bool is_causal, Scale scale, bool enable_gqa) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  if (!any_wants_derivative(query, key, value, a.mask)) {
    return Attention::below_autograd(keys, query, key, value, mask, dropout, is_causal, scale,
                                     enable_gqa);
  }
  const auto layout = ops::attention::accept(a, dropout);
  if (!layout || !suit_formulas({query})) {
    return Attention::stock(query, key, value, or_absent(a.mask), dropout, is_causal, scale,
                            enable_gqa);
  }
  if (is_empty(a)) return steps::attention(a);
  // Stock's unfused steps have every derivative.
  const bool may_be_fused = query.is_cuda() || layout->order != Order::kContiguous;
  if (dropout != 0 || !may_be_fused) return leave_to_stock(a, dropout);
  if (any_input(a, has_tangent)) return steps::attention(a);
  if (takes_our_operators(a, layout->order))
    return std::get<0>(
        AttentionForward::call(query, key, value, mask, is_causal, scale, enable_gqa));
  return any_input(a, is_transformed) ? steps::attention(a) : stock_with_bypass(a);
}

Forward forward_autograd(c10::DispatchKeySet keys, const Tensor& query, const Tensor& key,
                         const Tensor& value, const OptionalTensor& mask, bool is_causal,
                         Scale scale, bool enable_gqa) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  const auto compute = [&] {
    return AttentionForward::below_autograd(keys, query, key, value, mask, is_causal, scale,
                                            enable_gqa);
  };
  if (!any_wants_derivative(query, key, value, a.mask)) return compute();
  if (any_input(a, has_tangent) || wants_gradient(a.mask)) return steps::forward(a);
  return differentiate(std::make_shared<FusedFormulas>(a), {query, key, value, a.mask}, compute);
}

/// Fused for a first derivative, and in steps when a higher one may follow.
Gradients backward_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& result,
                            const Tensor& statistics, const Tensor& query, const Tensor& key,
                            const Tensor& value, const OptionalTensor& mask, bool is_causal,
                            Scale scale, bool enable_gqa, WantedThree wanted) {
  if (any_wants_derivative(grad, query, key, value, or_undefined(mask))) {
    return AttentionBackward::stock(grad, result, statistics, query, key, value, mask, is_causal,
                                    scale, enable_gqa, wanted);
  }
  return AttentionBackward::below_autograd(keys, grad, result, statistics, query, key, value, mask,
                                           is_causal, scale, enable_gqa, wanted);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Attention::add(library, DispatchKey::Autograd, attention_autograd);
  AttentionForward::add(library, DispatchKey::Autograd, forward_autograd);
  AttentionBackward::add(library, DispatchKey::Autograd, backward_autograd);
}

}  // namespace hotops::registration::attention

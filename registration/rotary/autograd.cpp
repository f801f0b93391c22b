// A rotary embedding is linear in x, so the fused backward pass reads only cos and sin. Those two
// are seldom trained, and their gradients are stock's steps.
#include "registration/common/autograd.h"

#include <algorithm>

#include "registration/rotary/operators.h"

namespace hotops::registration::rotary {
namespace {

using ops::rotary::stock::turn;

/// The gradient of a sum is expanded, and that of a key which goes into a product is transposed.
/// A copy and our kernel take less time than stock's steps would.
Tensor readable(const Tensor& grad) {
  const c10::SymIntArrayRef strides = grad.sym_strides();
  const auto repeats = [](const c10::SymInt& step) { return TORCH_GUARD_OR_FALSE(step.sym_eq(0)); };
  const bool needs_copy =
      TORCH_GUARD_OR_FALSE(strides.back().sym_ne(1)) || std::ranges::any_of(strides, repeats);
  return needs_copy ? grad.clone(at::MemoryFormat::Contiguous) : grad;
}

/// Inputs are (x, cos, sin).
struct RotaryFormulas final : Formulas {
  std::string name() const override { return "RotaryBackward"; }

  bool reads_input(size_t input, Wanted wanted) const override {
    return input == 0 ? wanted[1] || wanted[2] : wanted[0];
  }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    const TensorList in = saved.inputs;
    return {wanted[0] ? RotaryBackward::call(readable(grads[0]), in[1], in[2]) : Tensor(),
            wanted[1] ? grads[0].mul(in[0]) : Tensor(),
            wanted[2] ? grads[0].mul(turn(in[0])) : Tensor()};
  }

  Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const override {
    const TensorList in = saved.inputs;
    if (input == 0) return {Rotary::call(tangent, in[1], in[2])};
    return {(input == 1 ? in[0] : turn(in[0])).mul(tangent)};
  }
};

/// The kernels take no mix of dtypes, and the formulas no row of x that is broadcast.
bool is_alike(const Tensor& x, const Tensor& factor) {
  return x.dim() > 0 && factor.dim() > 0 && x.dtype() == factor.dtype() &&
         TORCH_GUARD_OR_FALSE(x.sym_size(-1).sym_eq(factor.sym_size(-1)));
}

Tensor rotary_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& cos,
                       const Tensor& sin) {
  const auto compute = [&] { return Rotary::below_autograd(keys, x, cos, sin); };
  if (!any_wants_derivative(x, cos, sin)) return compute();
  if (!suit_formulas({x, cos, sin}) || !is_alike(x, cos) || !is_alike(x, sin))
    return Rotary::stock(x, cos, sin);
  return differentiate(std::make_shared<RotaryFormulas>(), {x, cos, sin}, compute);
}

/// Fused for a first derivative, and stock when a higher one may follow.
Tensor rotary_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& cos,
                                const Tensor& sin) {
  return any_wants_derivative(grad, cos, sin)
             ? RotaryBackward::stock(grad, cos, sin)
             : RotaryBackward::below_autograd(keys, grad, cos, sin);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Rotary::add(library, DispatchKey::Autograd, rotary_autograd);
  RotaryBackward::add(library, DispatchKey::Autograd, rotary_backward_autograd);
}

}  // namespace hotops::registration::rotary

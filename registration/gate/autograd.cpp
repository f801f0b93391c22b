// The gates save only their inputs: the fused backward passes compute the sigmoid again.
#include "registration/common/autograd.h"

#include <algorithm>
#include <bit>

#include "registration/gate/operators.h"

namespace hotops::registration::gate {
namespace {

class SwishFormulas final : public Formulas {
 public:
  explicit SwishFormulas(double beta) : beta_(beta) {}

  std::string name() const override { return "SwishBackward"; }

  std::string options() const override { return std::to_string(std::bit_cast<uint64_t>(beta_)); }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted /*wanted*/) const override {
    return {SwishBackward::call(grads[0], saved.inputs[0], beta_)};
  }

  Tensors tangents(size_t /*input*/, const Tensor& tangent, const Saved& saved) const override {
    return {SwishBackward::call(tangent, saved.inputs[0], beta_)};
  }

 private:
  double beta_;
};

/// Inputs are (gate, up).
struct SwigluFormulas final : Formulas {
  std::string name() const override { return "SwigluBackward"; }

  bool reads_input(size_t input, Wanted wanted) const override { return input == 0 || wanted[0]; }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    if (!wanted[0]) return {Tensor(), Swiglu::call(saved.inputs[0], grads[0])};
    auto [dgate, dup] = SwigluBackward::call(grads[0], saved.inputs[0], saved.inputs[1]);
    return {std::move(dgate), std::move(dup)};
  }

  Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const override {
    return {input == 0 ? SwishBackward::call(tangent, saved.inputs[0], 1.0).mul(saved.inputs[1])
                       : Swiglu::call(saved.inputs[0], tangent)};
  }
};

// The backward kernels take no input that is repeated to fill the result, and no mix of dtypes. A
// backward pass made of stock operators would cost more than stock's own, so such calls avoid it.

bool is_expanded(const Tensor& x) {
  return std::ranges::any_of(x.sym_strides(), [](const c10::SymInt& stride) {
    return TORCH_GUARD_OR_FALSE(stride.sym_eq(0));
  });
}

bool fuses(const Tensor& gate, const Tensor& up) {
  if (gate.dtype() != up.dtype() || gate.dim() < up.dim() || is_expanded(gate)) return false;
  for (int64_t d = -up.dim(); d < 0; ++d) {
    if (TORCH_GUARD_OR_FALSE(gate.sym_size(d).sym_lt(up.sym_size(d)))) return false;
  }
  return true;
}

Tensor swish_autograd(c10::DispatchKeySet keys, const Tensor& x, double beta) {
  const auto compute = [&] { return Swish::below_autograd(keys, x, beta); };
  if (!any_wants_derivative(x)) return compute();
  if (!suit_formulas({x}) || is_expanded(x)) return Swish::stock(x, beta);
  return differentiate(std::make_shared<SwishFormulas>(beta), {x}, compute);
}

Tensor swiglu_autograd(c10::DispatchKeySet keys, const Tensor& gate, const Tensor& up) {
  const auto compute = [&] { return Swiglu::below_autograd(keys, gate, up); };
  if (!any_wants_derivative(gate, up)) return compute();
  // A sparse `up` makes the gradient sparse, which our swish takes and stock's sigmoid does not.
  if (!suit_formulas({gate, up}) || !fuses(gate, up)) return Swish::call(gate, 1.0).mul(up);
  return differentiate(std::make_shared<SwigluFormulas>(), {gate, up}, compute);
}

// The backward passes are fused for a first derivative, and stock when a higher one may follow.

Tensor swish_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& x,
                               double beta) {
  return any_wants_derivative(grad, x) ? SwishBackward::stock(grad, x, beta)
                                       : SwishBackward::below_autograd(keys, grad, x, beta);
}

TensorPair swiglu_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad,
                                    const Tensor& gate, const Tensor& up) {
  return any_wants_derivative(grad, gate, up)
             ? SwigluBackward::stock(grad, gate, up)
             : SwigluBackward::below_autograd(keys, grad, gate, up);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Swish::add(library, DispatchKey::Autograd, swish_autograd);
  SwishBackward::add(library, DispatchKey::Autograd, swish_backward_autograd);
  Swiglu::add(library, DispatchKey::Autograd, swiglu_autograd);
  SwigluBackward::add(library, DispatchKey::Autograd, swiglu_backward_autograd);
}

}  // namespace hotops::registration::gate

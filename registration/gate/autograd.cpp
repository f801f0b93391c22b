// The gates save only their inputs: the fused backward passes compute the sigmoid again.
#include "registration/common/autograd.h"

#include <bit>

#include "registration/gate/operators.h"

namespace hotops::registration {
namespace {

class SwishFormulas final : public Formulas {
 public:
  explicit SwishFormulas(double beta) : beta_(beta) {}

  std::string name() const override { return "SwishBackward"; }

  std::string options() const override { return std::to_string(std::bit_cast<uint64_t>(beta_)); }

  Tensors gradients(const Tensor& grad, const Tensors& inputs, Wanted /*wanted*/) const override {
    return {SwishBackward::call(grad, inputs[0], beta_)};
  }

  Tensor tangent(size_t /*input*/, const Tensor& tangent, const Tensors& inputs) const override {
    return SwishBackward::call(tangent, inputs[0], beta_);
  }

 private:
  double beta_;
};

/// Inputs are (gate, up).
struct SwigluFormulas final : Formulas {
  std::string name() const override { return "SwigluBackward"; }

  bool reads(size_t input, Wanted wanted) const override { return input == 0 || wanted[0]; }

  Tensors gradients(const Tensor& grad, const Tensors& inputs, Wanted wanted) const override {
    if (!wanted[0]) return {Tensor(), Swiglu::call(inputs[0], grad)};
    auto [dgate, dup] = SwigluBackward::call(grad, inputs[0], inputs[1]);
    return {std::move(dgate), std::move(dup)};
  }

  Tensor tangent(size_t input, const Tensor& tangent, const Tensors& inputs) const override {
    return input == 0 ? SwishBackward::call(tangent, inputs[0], 1.0).mul(inputs[1])
                      : Swiglu::call(inputs[0], tangent);
  }
};

Tensor swish_autograd(c10::DispatchKeySet keys, const Tensor& x, double beta) {
  const auto compute = [&] { return Swish::below_autograd(keys, x, beta); };
  if (!any_wants_derivative(x)) return compute();
  if (!all_real_and_strided(x)) return Swish::stock(x, beta);
  return differentiate(std::make_shared<SwishFormulas>(beta), {x}, compute);
}

Tensor swiglu_autograd(c10::DispatchKeySet keys, const Tensor& gate, const Tensor& up) {
  const auto compute = [&] { return Swiglu::below_autograd(keys, gate, up); };
  if (!any_wants_derivative(gate, up)) return compute();
  if (!all_real_and_strided(gate, up)) return Swiglu::stock(gate, up);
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

void add_gate_autograd(torch::Library& library) {
  Swish::add(library, DispatchKey::Autograd, swish_autograd);
  SwishBackward::add(library, DispatchKey::Autograd, swish_backward_autograd);
  Swiglu::add(library, DispatchKey::Autograd, swiglu_autograd);
  SwigluBackward::add(library, DispatchKey::Autograd, swiglu_backward_autograd);
}

}  // namespace hotops::registration

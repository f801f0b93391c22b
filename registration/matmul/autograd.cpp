// Both backward products are our own matmul on transposed views. An activation's derivative needs
// the product before it, so the activation is a step of its own when one is wanted.
#include "registration/common/autograd.h"

#include "registration/matmul/operators.h"

namespace hotops::registration {
namespace {

Tensor times(const Tensor& a, const Tensor& b) { return Matmul::call(a, b, std::nullopt, "none"); }

/// Not `flatten`, which the vmap behind `is_grads_batched` lacks; nor -1, which fails on no
/// columns.
Tensor as_rows(const Tensor& x) {
  const c10::SymInt rows = c10::multiply_integers(x.sym_sizes().slice(0, x.dim() - 1));
  return x.reshape_symint({rows, x.sym_size(-1)});
}

/// Inputs are (a, b, bias), for which `Op::is_plain` holds.
template <class Op>
class ProductFormulas final : public Formulas {
 public:
  explicit ProductFormulas(const Tensor& b)
      : column_major_(TORCH_GUARD_OR_FALSE(b.sym_stride(0).sym_eq(1))) {}

  std::string name() const override { return kLinear ? "LinearBackward" : "MatmulBackward"; }

  std::string options() const override { return c10::str(column_major_); }

  bool reads(size_t input, Wanted wanted) const override { return input < 2 && wanted[1 - input]; }

  Tensors gradients(const Tensor& grad, const Tensors& inputs, Wanted wanted) const override {
    Tensors results(3);
    if (wanted[0]) results[0] = times(grad, kLinear ? inputs[1] : inputs[1].t());
    if (wanted[1]) {
      const Tensor left = as_rows(kLinear ? grad : inputs[0]);
      const Tensor right = as_rows(kLinear ? inputs[0] : grad);
      // A gradient that is not laid out as b is would be copied into `b.grad`.
      results[1] = column_major_ ? times(right.t(), left).t() : times(left.t(), right);
    }
    if (wanted[2]) results[2] = grad;
    return results;
  }

  Tensor tangent(size_t input, const Tensor& tangent, const Tensors& inputs) const override {
    if (input == 2) return tangent.clone();
    return input == 0 ? Op::call(tangent, inputs[1], std::nullopt, "none")
                      : Op::call(inputs[0], tangent, std::nullopt, "none");
  }

 private:
  static constexpr bool kLinear = std::is_same_v<Op, Linear>;
  bool column_major_;
};

template <class Op>
Tensor product_autograd(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b,
                        const OptionalTensor& bias, std::string_view name) {
  const Tensor row = bias.value_or(Tensor());
  if (!any_wants_derivative(a, b, row)) return Op::below_autograd(keys, a, b, bias, name);
  if (!all_real_and_strided(a, b, row) || !Op::is_plain(a, b, row)) {
    return Op::unfused(a, b, bias, name);
  }
  const ops::Activation activation = ops::parse_activation(name);
  const auto compute = [&] { return Op::below_autograd(keys, a, b, bias, "none"); };
  return activate(differentiate(std::make_shared<ProductFormulas<Op>>(b), {a, b, row}, compute),
                  activation);
}

}  // namespace

void add_product_autograd(torch::Library& library) {
  Matmul::add(library, DispatchKey::Autograd, product_autograd<Matmul>);
  Linear::add(library, DispatchKey::Autograd, product_autograd<Linear>);
}

}  // namespace hotops::registration

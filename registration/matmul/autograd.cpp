// Both backward products are our own matmul on transposed views. An activation's derivative needs
// the product before it, so the activation is a step of its own when one is wanted.
//
// An operand or gradient in an awkward layout is copied where stock would copy it, and only once:
// before the forward product if the backward pass reads it too.
#include "registration/common/autograd.h"

#include <ATen/ExpandUtils.h>

#include "registration/matmul/layouts.h"
#include "registration/matmul/operators.h"

namespace hotops::registration::matmul {
namespace {

/// Which operand is one matrix that the whole batch shares. Its gradient is a single product, with
/// the batch folded into the inner dim, where otherwise there is one for each item and a sum.
enum class Shared : uint8_t { kNeither, kLeft, kRight };

Shared shared_operand(const Tensor& a, const Tensor& b) {
  if (b.dim() == 2) return b.requires_grad() || merges(a, 1) ? Shared::kRight : Shared::kNeither;
  return a.dim() == 2 && a.requires_grad() ? Shared::kLeft : Shared::kNeither;
}

Tensor times(const Tensor& a, const Tensor& b) { return Matmul::call(a, b, std::nullopt, "none"); }

/// x.T @ y, summed over any batch. A gradient that is not laid out as its leaf is would be copied.
Tensor over_rows(const Tensor& x, const Tensor& y, bool column_major) {
  return column_major ? times(as_rows(y).t(), as_rows(x)).t() : times(as_rows(x).t(), as_rows(y));
}

/// Inputs are (a, b, bias), for which `Op::is_plain` holds.
template <class Op>
class ProductFormulas final : public Formulas {
 public:
  ProductFormulas(const Tensor& a, const Tensor& b, Shared shared)
      : shared_(shared), a_by_columns_(is_column_major(a)), b_by_columns_(is_column_major(b)) {}

  std::string name() const override { return Op::kIsLinear ? "LinearBackward" : "MatmulBackward"; }

  std::string options() const override {
    return c10::str(static_cast<int>(shared_), a_by_columns_, b_by_columns_);
  }

  bool reads_input(size_t input, Wanted wanted) const override {
    return input < 2 && wanted[1 - input];
  }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    const Tensor &a = saved.inputs[0], &b = saved.inputs[1];
    Tensors results(3);
    if (wanted[2]) results[2] = grads[0];
    if (!wanted[0] && !wanted[1]) return results;

    if (shared_ == Shared::kLeft) {
      const Tensor turned = mergeable(transposed(grads[0]), 1);
      if (wanted[0]) results[0] = over_rows(turned, transposed(b), a_by_columns_);
      if (wanted[1]) results[1] = transposed(times(turned, a));
      return results;
    }
    const Tensor grad = mergeable(grads[0], shared_ == Shared::kRight ? 1 : 2);
    if (wanted[0]) results[0] = left_gradient(grad, b);
    if (wanted[1]) results[1] = right_gradient(grad, a);
    return results;
  }

  Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const override {
    if (input == 2) return {tangent.clone()};
    return {input == 0 ? Op::call(tangent, saved.inputs[1], std::nullopt, "none")
                       : Op::call(saved.inputs[0], tangent, std::nullopt, "none")};
  }

 private:
  Tensor left_gradient(const Tensor& grad, const Tensor& b) const {
    if (a_by_columns_ && shared_ == Shared::kRight)
      return times(Op::kIsLinear ? b.t() : b, grad.t()).t();
    return times(grad, Op::kIsLinear ? b : transposed(b));
  }

  Tensor right_gradient(const Tensor& grad, const Tensor& a) const {
    if (shared_ == Shared::kNeither) return times(transposed(a), grad);
    return Op::kIsLinear ? over_rows(grad, a, b_by_columns_) : over_rows(a, grad, b_by_columns_);
  }

  Shared shared_;
  bool a_by_columns_;
  bool b_by_columns_;
};

/// x if the batch dims that it has beside `other` merge into one, and else a copy whose dims do.
Tensor with_one_batch_dim(const Tensor& x, const Tensor& other) {
  if (x.dim() == 2 || (x.dim() <= 3 && other.dim() <= 3)) return x;
  const auto batch_of = [](const Tensor& t) { return t.sym_sizes().slice(0, t.dim() - 2); };
  c10::SymDimVector sizes = at::infer_size_symdimvector(batch_of(x), batch_of(other));
  sizes.append({x.sym_size(-2), x.sym_size(-1)});
  const Tensor expanded = x.expand_symint(sizes);
  return merges(expanded, 2) ? x : expanded.contiguous();
}

/// Whether x wants a gradient, and is a batch of one matrix that all of `other` is multiplied with.
bool is_shared_batch(const Tensor& x, const Tensor& other) {
  return x.dim() == 3 && other.dim() == 3 && wants_gradient(x) &&
         TORCH_GUARD_OR_FALSE(x.sym_size(0).sym_eq(1)) &&
         TORCH_GUARD_OR_TRUE(other.sym_size(0).sym_ne(1));
}

/// a @ b + bias, with its derivatives.
template <class Op>
Tensor linked_product(c10::DispatchKeySet keys, Tensor a, Tensor b, const OptionalTensor& bias) {
  if (is_shared_batch(a, b)) a = a.squeeze(0);
  if (is_shared_batch(b, a)) b = b.squeeze(0);
  // Each operand is saved for the gradient of the other.
  const Shared shared = shared_operand(a, b);
  if (wants_gradient(b)) a = shared == Shared::kRight ? mergeable(a, 1) : with_one_batch_dim(a, b);
  if (wants_gradient(a) && b.dim() > 2) {
    b = shared == Shared::kLeft ? transposed(mergeable(transposed(b), 1))
                                : with_one_batch_dim(b, a);
  }
  return differentiate(std::make_shared<ProductFormulas<Op>>(a, b, shared),
                       {a, b, bias.value_or(Tensor())},
                       [&] { return Op::below_autograd(keys, a, b, bias, "none"); });
}

template <class Op>
Tensor product_autograd(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b,
                        const OptionalTensor& bias, std::string_view name) {
  const Tensor row = bias.value_or(Tensor());
  if (!any_wants_derivative(a, b, row)) return Op::below_autograd(keys, a, b, bias, name);
  if (!suit_formulas({a, b, row})) return Op::unfused(a, b, bias, name);
  if (!Op::is_plain(a, b, row)) return Op::in_steps(a, b, bias, name);
  const ops::Activation activation = ops::parse_activation(name);
  return activate(linked_product<Op>(keys, a, b, bias), activation);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Matmul::add(library, DispatchKey::Autograd, product_autograd<Matmul>);
  Linear::add(library, DispatchKey::Autograd, product_autograd<Linear>);
}

}  // namespace hotops::registration::matmul

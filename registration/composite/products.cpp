// bmm, baddbmm, tensordot and einsum, on our matmul wherever its kernel takes their product.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/einsum.h>
#include <ATen/ops/tensordot.h>

#include <algorithm>

#include "ops/composite/contraction.h"
#include "registration/composite/operators.h"
#include "registration/matmul/operators.h"

namespace hotops::registration::composite {
namespace {

using ops::composite::Contraction;
using ops::composite::Equation;
using ops::composite::why_stock_product;

bool is_one(const at::Scalar& number) { return number.toDouble() == 1; }

const char* why_stock_bmm(In a, In b, In bias, const at::Scalar& beta, const at::Scalar& alpha) {
  if (const char* reason = why_stock({a, b, bias.defined() ? bias : a})) return reason;
  // With an alpha of 0, stock does not read the matrices, nor see a NaN in them.
  const bool fits =
      a.dim() == 3 && b.dim() == 3 && a.size(0) == b.size(0) && a.size(2) == b.size(1) &&
      !beta.isComplex() && !alpha.isComplex() && alpha.toDouble() != 0 &&
      (!bias.defined() || at::is_expandable_to(bias.sizes(), {a.size(0), a.size(1), b.size(2)}));
  return fits ? why_stock_product(a, b) : reasons::kInput;
}

Tensor bmm(In a, In b, const OptionalTensor& optional_bias, const at::Scalar& beta,
           const at::Scalar& alpha) {
  const Tensor bias = optional_bias.value_or(Tensor());
  TORCH_CHECK_VALUE(bias.defined() || (is_one(beta) && is_one(alpha)),
                    "hotops::bmm: beta and alpha need a bias");
  if (const char* reason = why_stock_bmm(a, b, bias, beta, alpha)) {
    HOTOPS_STOCK_ROUTE(kStock, reason);
    return bias.defined() ? at::baddbmm(bias, a, b, beta, alpha) : a.bmm(b);
  }
  if (is_one(beta) && is_one(alpha) && (!bias.defined() || bias.dim() == 1)) {
    return matmul::Matmul::call(a, b, optional_bias, "none");
  }
  Tensor product = matmul::Matmul::call(a, b, std::nullopt, "none");
  if (!is_one(alpha)) product.mul_(alpha);
  if (beta.toDouble() != 0) return product.add_(bias, beta);
  // A beta of 0 ignores a NaN in the bias, which still gets its gradient of zeros.
  return bias.requires_grad() ? product.add_(bias.flatten().narrow(0, 0, 0).sum()) : product;
}

/// These are stock's own steps, so nothing is lost if the product turns out too small for ours.
Tensor contract(const Contraction& plan, In a, In b) {
  const auto [left, right] = plan.matrices(a, b);
  return plan.view_as_result(matmul::Matmul::call(left, right, std::nullopt, "none"));
}

Tensor einsum(std::string_view text, at::TensorList operands) {
  const char* reason = operands.size() == 2 ? why_stock(operands) : reasons::kInput;
  if (!reason) {
    const Tensor& a = operands[0];
    const Tensor& b = operands[1];
    const auto equation = ops::composite::parse_equation(text, a.dim(), b.dim());
    const auto plan = equation ? plan_contraction(*equation, a.sizes(), b.sizes()) : std::nullopt;
    if (plan) return contract(*plan, a, b);
    reason = reasons::kInput;
  }
  HOTOPS_STOCK_ROUTE(kStock, reason);
  return at::einsum(text, operands);
}

/// Empty unless the dims pair up, each at most once.
std::optional<Equation> equation_of(int64_t a_rank, int64_t b_rank, IntArrayRef a_dims,
                                    IntArrayRef b_dims) {
  if (a_dims.size() != b_dims.size()) return std::nullopt;
  Equation equation;
  for (int64_t label = 0; label < a_rank + b_rank; ++label) {
    (label < a_rank ? equation.a : equation.b).push_back(label);
    equation.result.push_back(label);
  }
  for (size_t i = 0; i < a_dims.size(); ++i) {
    const int64_t in_a = a_dims[i] + (a_dims[i] < 0 ? a_rank : 0);
    const int64_t in_b = b_dims[i] + (b_dims[i] < 0 ? b_rank : 0);
    if (in_a < 0 || in_a >= a_rank || in_b < 0 || in_b >= b_rank) return std::nullopt;
    for (const int64_t label : {in_a, a_rank + in_b}) {
      auto* found = std::ranges::find(equation.result, label);
      if (found == equation.result.end()) return std::nullopt;
      equation.result.erase(found);
    }
    equation.b[in_b] = in_a;
  }
  return equation;
}

Tensor tensordot(In a, In b, IntArrayRef a_dims, IntArrayRef b_dims) {
  const char* reason = why_stock({a, b});
  if (!reason) {
    const auto equation = equation_of(a.dim(), b.dim(), a_dims, b_dims);
    const auto plan = equation ? plan_contraction(*equation, a.sizes(), b.sizes()) : std::nullopt;
    if (plan) return contract(*plan, a, b);
    reason = reasons::kInput;
  }
  HOTOPS_STOCK_ROUTE(kStock, reason);
  return at::tensordot(a, b, a_dims, b_dims);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Bmm::define_composite(
      library,
      "(Tensor a, Tensor b, Tensor? bias=None, *, Scalar beta=1, Scalar alpha=1) -> Tensor", bmm);
  Tensordot::define_composite(library, "(Tensor a, Tensor b, int[] a_dims, int[] b_dims) -> Tensor",
                              tensordot);
  Einsum::define_composite(library, "(str equation, Tensor[] tensors) -> Tensor", einsum);
}

}  // namespace hotops::registration::composite

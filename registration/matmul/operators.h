#pragma once

#include <string_view>

#include "ops/matmul/stock.h"
#include "registration/common/operator.h"
#include "registration/gate/operators.h"

namespace hotops::registration {

using OptionalTensor = std::optional<Tensor>;

/// A function that takes an Activation, as a kernel for the schema of `matmul` or `linear`.
template <auto kProduct>
Tensor product_kernel(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                      std::string_view activation) {
  return kProduct(a, b, bias, ops::parse_activation(activation));
}

/// An activation as a step of its own, which autograd and vmap can see.
inline Tensor activate(const Tensor& x, ops::Activation activation) {
  return activation == ops::Activation::kSwish ? Swish::call(x, 1.0)
                                               : ops::matmul::stock::activate(x, activation);
}

/// `kDim` is the dim of the right operand that becomes the result's columns.
template <class Op, auto kStock, int64_t kDim>
struct Product  // NOLINT(bugprone-crtp-constructor-accessibility): no object is ever made.
    : Operator<Op, Tensor(const Tensor&, const Tensor&, const OptionalTensor&, std::string_view)> {
  static constexpr int64_t kColumnDim = kDim;
  static constexpr auto stock = product_kernel<kStock>;

  /// The stock product, and then our activation.
  static Tensor unfused(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                        std::string_view name) {
    const ops::Activation activation = ops::parse_activation(name);
    return activate(kStock(a, b, bias, ops::Activation::kNone), activation);
  }

  /// Whether this is rows times one matrix, plus perhaps one row: the case that our kernels take.
  /// `bias` may be undefined.
  static bool is_plain(const Tensor& a, const Tensor& b, const Tensor& bias) {
    if (a.dim() < 1 || b.dim() != 2 || a.scalar_type() != b.scalar_type()) return false;
    return !bias.defined() || (bias.dim() == 1 && bias.scalar_type() == a.scalar_type() &&
                               bias.sym_size(0) == b.sym_size(kColumnDim));
  }
};

struct Matmul : Product<Matmul, ops::matmul::stock::matmul, 1> {
  static constexpr auto kName = "hotops::matmul";
};

struct Linear : Product<Linear, ops::matmul::stock::linear, 0> {
  static constexpr auto kName = "hotops::linear";
};

void add_product_kernels(torch::Library& library);
void add_product_autograd(torch::Library& library);
void add_product_vmap(torch::Library& library);

}  // namespace hotops::registration

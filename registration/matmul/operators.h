#pragma once

#include <string_view>

#include "ops/matmul/stock.h"
#include "registration/common/operator.h"
#include "registration/gate/operators.h"

namespace hotops::registration::matmul {

using OptionalTensor = std::optional<Tensor>;

/// A function that takes an Activation, as a kernel for the schema of `matmul` or `linear`.
template <auto kProduct>
Tensor product_kernel(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                      std::string_view activation) {
  return kProduct(a, b, bias, ops::parse_activation(activation));
}

/// An activation as a step of its own, which autograd and vmap can see.
inline Tensor activate(const Tensor& x, ops::Activation activation) {
  return activation == ops::Activation::kSwish ? gate::Swish::call(x, 1.0)
                                               : ops::matmul::stock::activate(x, activation);
}

/// `kTransposes` says that the right operand is a weight, which is one matrix and is transposed.
template <class Op, auto kStock, bool kTransposes>
struct Product  // NOLINT(bugprone-crtp-constructor-accessibility): no object is ever made.
    : Operator<Op, Tensor(const Tensor&, const Tensor&, const OptionalTensor&, std::string_view)> {
  static constexpr bool kIsLinear = kTransposes;
  static constexpr auto stock = product_kernel<kStock>;

  /// Whether this is a product of matrices, or of a vector and one matrix, plus perhaps one row:
  /// the case that the autograd and vmap rules are written for. `bias` may be undefined.
  static bool is_plain(const Tensor& a, const Tensor& b, const Tensor& bias) {
    const bool has_matrices =
        b.dim() == 2 ? a.dim() >= 1 : !kIsLinear && b.dim() > 2 && a.dim() > 1;
    if (!has_matrices || a.scalar_type() != b.scalar_type()) return false;
    return !bias.defined() || (bias.dim() == 1 && bias.scalar_type() == a.scalar_type() &&
                               bias.sym_size(0) == b.sym_size(kIsLinear ? 0 : -1));
  }

  /// The stock product, and then our activation.
  static Tensor unfused(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                        std::string_view name) {
    const ops::Activation activation = ops::parse_activation(name);
    return activate(kStock(a, b, bias, ops::Activation::kNone), activation);
  }

  /// A call that is not plain. If that is due to the bias alone, `matmul` still makes the product.
  /// Which biases `linear` takes is left to stock.
  static Tensor in_steps(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                         std::string_view name) {
    if (kIsLinear || !is_plain(a, b, Tensor())) return unfused(a, b, bias, name);
    const ops::Activation activation = ops::parse_activation(name);
    return activate(Op::call(a, b, std::nullopt, "none").add(*bias), activation);
  }

  /// Stock's products fold a batch into rows if the other operand, or a view that they take of it,
  /// requires a gradient. So views stay tracked here, which lets a stock route choose as stock
  /// does.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  static Tensor below_autograd(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b,
                               const OptionalTensor& bias, std::string_view name) {
    const at::AutoDispatchBelowAutograd guard;
    Tensor result = Op::handle().redispatch(keys & c10::after_autograd_keyset, a, b, bias, name);
    return result.is_view() ? result.tensor_data() : result;
  }
};

struct Matmul : Product<Matmul, ops::matmul::stock::matmul, /*kTransposes=*/false> {
  static constexpr auto kName = "hotops::matmul";
};

struct Linear : Product<Linear, ops::matmul::stock::linear, /*kTransposes=*/true> {
  static constexpr auto kName = "hotops::linear";
};

}  // namespace hotops::registration::matmul

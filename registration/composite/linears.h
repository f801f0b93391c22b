// What the composites around linear layers, norms and convolutions share.
#pragma once

#include <optional>

#include "registration/composite/operators.h"

namespace hotops::registration::composite {

/// Whether these tensors may go to a kernel directly: no derivative is wanted, autocast is off,
/// and nothing watches them. All but the first may be undefined.
bool may_bypass_dispatcher(at::TensorList operands);

/// linear(x, weight, bias), reshaped if there is a shape.
struct Projection {
  In x;
  In weight;
  const OptionalTensor& bias;
  at::OptionalIntArrayRef shape;

  Tensor alone() const;

  /// The contiguous sum with `residual`, if the product's kernel can add that. Else undefined.
  Tensor with_residual(In residual) const;
};

}  // namespace hotops::registration::composite

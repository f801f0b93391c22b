// Scaled dot-product attention: softmax(query @ key.mT * scale + mask) @ value. Whatever the route,
// results are laid out as layout.h says.
#pragma once

#include "ops/attention/arguments.h"
#include "ops/attention/layout.h"

namespace hotops::ops::attention {

/// Empty for a call that is the stock expression's alone: one that it may refuse, or with no keys
/// or channels. Raises for one that stock should refuse and does not.
std::optional<ResultLayout> accept(const Arguments& arguments, double dropout);

/// Takes any input that its stock expression takes.
at::Tensor attention(const Arguments& arguments, double dropout);

/// The stock route for a call that was accepted, in stock's own layout. Autograd sees through it.
at::Tensor leave_to_stock(const Arguments& arguments, double dropout);

/// The halves of a training step, which raise unless their tensors fit together. A gradient that is
/// not wanted has no elements.
Forward forward(const Arguments& arguments);
Gradients backward(const at::Tensor& grad, const Arguments& arguments, const at::Tensor& result,
                   const at::Tensor& statistics, Wanted wanted);

/// The layout of `forward`'s result.
ResultLayout checked_layout(const Arguments& arguments);

}  // namespace hotops::ops::attention

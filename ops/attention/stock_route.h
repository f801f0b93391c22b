// The stock route: stock's kernels, given inputs that keep them from their known faults.
#pragma once

#include "ops/attention/arguments.h"

namespace hotops::ops::attention {

/// The stock expression, which autograd and tracing see through. The arguments must have a
/// `result_layout`.
at::Tensor attention_on_stock(const Arguments& arguments, double dropout);

/// The two halves of training. Either takes the statistics of any route.
Forward forward_on_stock(const Arguments& arguments);
Gradients backward_on_stock(const at::Tensor& grad, const Arguments& arguments,
                            const at::Tensor& result, const at::Tensor& statistics, Wanted wanted);

}  // namespace hotops::ops::attention

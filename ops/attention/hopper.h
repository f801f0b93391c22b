// The Hopper route, on FP32 CUDA tensors and without dropout.
#pragma once

#include <variant>

#include "ops/attention/layout.h"
#include "ops/attention/problem.h"

namespace hotops::ops::attention {

/// The call's sizes as our kernels see them, or else one of ops::reasons.
using Route = std::variant<Sizes, const char*>;

Route choose_route(const Arguments& arguments, const ResultLayout& layout);

/// The reason alone, or nullptr. It never throws for bad input, which goes to stock for its error.
const char* why_stock(const Arguments& arguments);

/// The statistics may be undefined unless they are kept. A result that is not laid out as
/// `empty_result` is gets copied.
Forward forward_on_hopper(const Arguments& arguments, const ResultLayout& layout,
                          const Sizes& sizes, bool keeps_statistics);

/// Repeatable gradients, in the shapes of query, key and value. One that is not wanted may be
/// undefined, and one that is not laid out as `empty_gradient` is gets copied.
Gradients backward_on_hopper(const at::Tensor& grad, const Arguments& arguments,
                             const ResultLayout& layout, const Sizes& sizes,
                             const at::Tensor& result, const at::Tensor& statistics, Wanted wanted);

}  // namespace hotops::ops::attention

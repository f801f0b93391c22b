// Attention and its gradients in stock operators that can be differentiated, mapped and traced in
// turn. They store the scores, and work in FP32 on 16-bit inputs. The arguments must have a
// `result_layout`.
#pragma once

#include "ops/attention/arguments.h"

namespace hotops::ops::attention::steps {

/// A key or value with a head for each of the query's.
at::Tensor repeat_heads(const at::Tensor& x, const Arguments& arguments);

/// The gradient of `x`, from that of `x` with its heads repeated and its batch broadcast.
at::Tensor sum_for(const at::Tensor& x, at::Tensor gradient, const Arguments& arguments);

at::Tensor attention(const Arguments& arguments);

Forward forward(const Arguments& arguments);

/// Those of query, key, value and a float mask, each undefined unless wanted. They keep the dtype
/// of the work.
std::array<at::Tensor, 4> gradients(const at::Tensor& grad, const Arguments& arguments,
                                    std::array<bool, 4> wanted);

}  // namespace hotops::ops::attention::steps

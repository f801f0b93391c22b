// Stock's fused kernels, called directly, since the stock expression drops their logsumexp. The
// arguments must be ones that stock picks the kernel for, with a float mask if any.
#pragma once

#include "ops/attention/arguments.h"

namespace hotops::ops::attention {

/// The result, and the logsumexp of each of its rows.
using WithLogsumexp = std::tuple<at::Tensor, at::Tensor>;

/// FlashAttention for CPUs.
WithLogsumexp flash_forward(const Arguments& arguments);
Gradients flash_backward(const at::Tensor& grad, const Arguments& arguments,
                         const at::Tensor& result, const at::Tensor& statistics);

/// The memory-efficient kernel for GPUs.
WithLogsumexp efficient_forward(const Arguments& arguments);
Gradients efficient_backward(const at::Tensor& grad, const Arguments& arguments,
                             const at::Tensor& result, const at::Tensor& statistics);

}  // namespace hotops::ops::attention

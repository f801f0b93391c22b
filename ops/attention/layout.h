// The sizes and strides of attention's results. Compiled code is told them before a route is
// chosen, so they depend on nothing but the kind of device and the arguments' dtypes, sizes and
// strides. All of this works on symbolic sizes.
#pragma once

#include <c10/core/SymIntArrayRef.h>
#include <c10/util/DimVector.h>

#include "ops/attention/arguments.h"

namespace hotops::ops::attention {

/// Stock's result has the layout of whichever kernel it picks.
enum class Order : uint8_t {
  kContiguous,   ///< Its unfused steps.
  kLikeQuery,    ///< FlashAttention, on a CPU or a GPU, and cuDNN.
  kHeadsInside,  ///< The memory-efficient kernel: batch, position, head, channel.
};

struct ResultLayout {
  c10::SymDimVector sizes;
  Order order = Order::kContiguous;
};

/// What stock gives with all its kernels enabled. Empty unless the inputs are dense real tensors
/// that fit together, which leaves the call and its error to stock.
std::optional<ResultLayout> result_layout(const Arguments& arguments, double dropout = 0);

/// Whether query, key or value has no elements.
bool is_empty(const Arguments& arguments);

at::Tensor empty_result(const Arguments& arguments, const ResultLayout& layout);
at::Tensor empty_statistics(const Arguments& arguments, const ResultLayout& layout);

/// Heads inside for four dims, as stock's fused kernels have it, and else contiguous.
at::Tensor empty_gradient(const at::Tensor& input);

/// These return their first argument if it is laid out as the above are, and else a copy that is.
at::Tensor as_result(at::Tensor result, const Arguments& arguments, Order order);
at::Tensor as_gradient(at::Tensor gradient);

}  // namespace hotops::ops::attention

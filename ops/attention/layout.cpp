#include "ops/attention/layout.h"

#include <ATen/OpMathType.h>
#include <c10/core/SymBool.h>

#include <algorithm>
#include <utility>

namespace hotops::ops::attention {
namespace {

using c10::SymDimVector;
using c10::SymInt;
using c10::SymIntArrayRef;

/// The dims before the last, of four, from the innermost in memory to the outermost.
using Nesting = std::array<int64_t, 3>;
constexpr Nesting kHeadsOutside = {2, 1, 0};
constexpr Nesting kHeadsInside = {1, 2, 0};

bool same(const SymInt& a, const SymInt& b) { return TORCH_GUARD_OR_FALSE(a.sym_eq(b)); }

bool is_dense_on(c10::Device device, const at::Tensor& x) {
  return x.layout() == at::kStrided && !x.is_nested() && x.device() == device;
}

bool kinds_fit(const Arguments& a) {
  const at::ScalarType dtype = a.query.scalar_type();
  if (dtype != at::kFloat && dtype != at::kDouble && dtype != at::kHalf && dtype != at::kBFloat16)
    return false;
  const c10::Device device = a.query.device();
  for (const at::Tensor* x : {&a.query, &a.key, &a.value}) {
    if (!is_dense_on(device, *x) || x->scalar_type() != dtype || x->dim() < (a.enable_gqa ? 3 : 2))
      return false;
  }
  if (!a.mask.defined()) return true;
  const at::ScalarType of_mask = a.mask.scalar_type();
  return is_dense_on(device, a.mask) &&
         (of_mask == at::kBool || of_mask == at::kFloat || of_mask == dtype);
}

/// Broadcasts `batch`, which starts as the query's, with the batch dims of a key or value.
bool broadcast(SymDimVector& batch, const at::Tensor& x, bool grouped) {
  const SymIntArrayRef own = x.sym_sizes().slice(0, x.dim() - 2);
  if (own.size() > batch.size()) batch.insert(batch.begin(), own.size() - batch.size(), SymInt(1));
  for (size_t back = 1; back <= own.size(); ++back) {
    SymInt& size = batch[batch.size() - back];
    const SymInt& other = own[own.size() - back];
    if (same(other, 1) || same(other, size)) continue;
    if (grouped && back == 1) {
      if (same(other, 0) || !same(size % other, 0)) return false;
    } else {
      if (!same(size, 1)) return false;
      size = other;
    }
  }
  return true;
}

bool mask_fits(const Arguments& a, SymDimVector scores) {
  scores.append({a.query.sym_size(-2), a.key.sym_size(-2)});
  if (a.mask.dim() > std::ssize(scores)) return false;
  for (int64_t back = 1; back <= a.mask.dim(); ++back) {
    const SymInt size = a.mask.sym_size(-back);
    if (!same(size, 1) && !same(size, scores[scores.size() - back])) return false;
  }
  return true;
}

/// What all of stock's fused kernels ask for.
bool suits_fused_kernels(const Arguments& a) {
  for (const at::Tensor* x : {&a.query, &a.key, &a.value}) {
    if (x->dim() != 4 || !same(x->sym_stride(3), 1) || !same(x->sym_size(0), a.query.sym_size(0)))
      return false;
  }
  return same(a.key.sym_size(1), a.value.sym_size(1)) &&
         (a.enable_gqa || same(a.key.sym_size(1), a.query.sym_size(1))) && !is_empty(a);
}

Order order_on_cpu(const Arguments& a, double dropout) {
  const bool takes_mask = !a.mask.defined() || a.mask.dim() == 2 || a.mask.dim() == 4;
  return dropout == 0 && takes_mask && same(a.query.sym_size(3), a.value.sym_size(3))
             ? Order::kLikeQuery
             : Order::kContiguous;
}

/// Grouped FP32 heads count as repeated ones, which is how the stock route runs them.
Order order_on_cuda(const Arguments& a, double dropout) {
  const at::ScalarType dtype = a.query.scalar_type();
  if (dtype == at::kDouble) return Order::kContiguous;
  if (a.mask.defined() && (a.mask.dim() == 0 || !same(a.mask.sym_stride(-1), 1)))
    return Order::kContiguous;
  if (dtype != at::kFloat) return Order::kLikeQuery;
  constexpr int64_t kFloatsPerLoad = 4;
  const bool is_aligned = same(a.query.sym_size(3) % kFloatsPerLoad, 0) &&
                          same(a.value.sym_size(3) % kFloatsPerLoad, 0);
  const bool takes_heads = dropout == 0 || same(a.query.sym_size(1), a.key.sym_size(1));
  return is_aligned && takes_heads ? Order::kHeadsInside : Order::kContiguous;
}

Order order_of(const Arguments& a, double dropout) {
  if (!suits_fused_kernels(a)) return Order::kContiguous;
  // In a Meta kernel a fake tensor claims to be on no device, but its keys still tell.
  const c10::DispatchKeySet keys = a.query.key_set();
  if (keys.has_backend(c10::BackendComponent::CUDABit)) return order_on_cuda(a, dropout);
  if (keys.has_backend(c10::BackendComponent::CPUBit)) return order_on_cpu(a, dropout);
  return Order::kContiguous;
}

/// Sorted by stride, as `empty_like` does it: a stride of 0 says nothing about a dim's place.
Nesting nesting_of(const at::Tensor& x) {
  Nesting dims = kHeadsOutside;
  for (int next = 1; next < 3; ++next) {
    for (int place = next, inner = next - 1; inner >= 0; --inner) {
      const SymInt own = x.sym_stride(dims[place]), other = x.sym_stride(dims[inner]);
      if (same(own, 0) || same(other, 0)) continue;
      if (!TORCH_GUARD_OR_FALSE(own.sym_le(other))) break;
      if (same(own, other) && same(x.sym_size(dims[inner]), 1)) continue;
      std::swap(dims[std::exchange(place, inner)], dims[inner]);
    }
  }
  return dims;
}

SymDimVector dense_strides(SymIntArrayRef sizes, const Nesting& nesting) {
  SymDimVector strides(4, SymInt(1));
  SymInt stride = sizes[3];
  for (const int64_t dim : nesting) {
    strides[dim] = stride;
    stride *= sizes[dim];
  }
  return strides;
}

SymDimVector fused_strides(SymIntArrayRef sizes, const at::Tensor& query, Order order) {
  return dense_strides(sizes, order == Order::kLikeQuery ? nesting_of(query) : kHeadsInside);
}

at::Tensor with_strides(at::Tensor x, SymIntArrayRef strides) {
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.size(dim) > 1 && x.stride(dim) != strides[dim])
      return x.new_empty_strided_symint(x.sym_sizes(), strides).copy_(x);
  }
  return x;
}

}  // namespace

std::optional<ResultLayout> result_layout(const Arguments& a, double dropout) {
  if (!kinds_fit(a) || !same(a.query.sym_size(-1), a.key.sym_size(-1)) ||
      !same(a.key.sym_size(-2), a.value.sym_size(-2))) {
    return std::nullopt;
  }
  SymDimVector sizes(a.query.sym_sizes().slice(0, a.query.dim() - 2));
  if (!broadcast(sizes, a.key, a.enable_gqa) || (a.mask.defined() && !mask_fits(a, sizes)) ||
      !broadcast(sizes, a.value, a.enable_gqa)) {
    return std::nullopt;
  }
  sizes.append({a.query.sym_size(-2), a.value.sym_size(-1)});
  return ResultLayout{std::move(sizes), order_of(a, dropout)};
}

bool is_empty(const Arguments& a) {
  return same(a.query.sym_numel(), 0) || same(a.key.sym_numel(), 0) || same(a.value.sym_numel(), 0);
}

at::Tensor empty_result(const Arguments& a, const ResultLayout& layout) {
  if (layout.order == Order::kContiguous) return a.query.new_empty_symint(layout.sizes);
  return a.query.new_empty_strided_symint(layout.sizes,
                                          fused_strides(layout.sizes, a.query, layout.order));
}

at::Tensor empty_statistics(const Arguments& a, const ResultLayout& layout) {
  SymDimVector sizes = layout.sizes;
  sizes.back() = 2;
  return a.query.new_empty_symint(sizes, at::toOpMathType(a.query.scalar_type()));
}

at::Tensor empty_gradient(const at::Tensor& input) {
  const SymIntArrayRef sizes = input.sym_sizes();
  if (input.dim() != 4) return input.new_empty_symint(sizes);
  return input.new_empty_strided_symint(sizes, dense_strides(sizes, kHeadsInside));
}

at::Tensor as_result(at::Tensor result, const Arguments& a, Order order) {
  if (order == Order::kContiguous) return result.contiguous();
  const SymDimVector strides = fused_strides(result.sym_sizes(), a.query, order);
  return with_strides(std::move(result), strides);
}

at::Tensor as_gradient(at::Tensor gradient) {
  if (gradient.dim() != 4) return gradient.contiguous();
  const SymDimVector strides = dense_strides(gradient.sym_sizes(), kHeadsInside);
  return with_strides(std::move(gradient), strides);
}

}  // namespace hotops::ops::attention

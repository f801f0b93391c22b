#include "ops/attention/fold.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/common/dims.h"
#include "ops/common/integers.h"
#include "ops/common/tensors.h"

namespace hotops::ops::attention {
namespace {

/// For lengths, and for the number of tiles in all heads.
constexpr int64_t kCountLimit = int64_t{1} << 30;

int64_t heads_of(const at::Tensor& x) { return size_at(x.sizes(), 3); }

int64_t stride_at(const at::Tensor& x, int back) {
  return ops::stride_at(x.sizes(), x.strides(), back);
}

template <class T>
Heads<T> describe(T* data, const at::Tensor& x) {
  return {data, stride_at(x, 4), stride_at(x, 3), x.size(-2) > 1 ? x.stride(-2) : x.size(-1)};
}

/// Whether the copy engine can read the rows of x where they lie.
bool has_aligned_rows(const at::Tensor& x) {
  for (int back = 2; back <= x.dim(); ++back) {
    if (stride_at(x, back) % kAlignment != 0) return false;
  }
  return x.size(-1) % kAlignment == 0 && x.stride(-1) == 1 &&
         (x.size(-2) == 1 || x.stride(-2) > 0) &&
         is_aligned(x.const_data_ptr(), kAlignment * sizeof(float));
}

at::Tensor aligned_copy(const at::Tensor& x) {
  c10::DimVector sizes(x.sizes());
  sizes.back() = round_up(sizes.back(), kAlignment);
  at::Tensor copy = sizes.back() == x.size(-1) ? x.new_empty(sizes) : x.new_zeros(sizes);
  copy.narrow(-1, 0, x.size(-1)).copy_(x);
  return copy;
}

}  // namespace

std::optional<Sizes> folded_sizes(const Arguments& a, c10::IntArrayRef result_sizes) {
  const int64_t heads = size_at(result_sizes, 3);
  const int64_t all_heads = c10::multiply_integers(result_sizes.slice(0, result_sizes.size() - 2));
  const int64_t longest = std::max(a.query.size(-2), a.key.size(-2));
  if (std::max({all_heads, longest, a.key.size(-1), a.value.size(-1)}) >= kCountLimit ||
      all_heads * ceil_div(longest, kTileRows) >= kCountLimit) {
    return std::nullopt;
  }
  if (a.mask.defined() && std::max(stride_at(a.mask, 1), stride_at(a.mask, 2)) >= kMaskStrideLimit)
    return std::nullopt;
  const auto aligned = [](int64_t size) { return static_cast<int>(round_up(size, kAlignment)); };
  return Sizes{.batches = static_cast<int>(all_heads / heads),
               .heads = static_cast<int>(heads),
               .group = static_cast<int>(heads / std::lcm(heads_of(a.key), heads_of(a.value))),
               .queries = static_cast<int>(a.query.size(-2)),
               .keys = static_cast<int>(a.key.size(-2)),
               .key_size = aligned(a.key.size(-1)),
               .value_size = aligned(a.value.size(-1))};
}

Problem with_groups_as_queries(Problem p) {
  if (p.queries > 1 || p.group == 1 || p.query.head_stride == 0 ||
      p.mask.head_stride >= kMaskStrideLimit)
    return p;
  if (std::exchange(p.causal, false)) p.keys = 1;
  p.heads /= p.group;
  p.queries = std::exchange(p.group, 1);
  p.query.row_stride = std::exchange(p.query.head_stride, p.query.head_stride * p.queries);
  p.result.row_stride = std::exchange(p.result.head_stride, p.result.head_stride * p.queries);
  p.mask.query_stride =
      static_cast<int>(std::exchange(p.mask.head_stride, p.mask.head_stride * p.queries));
  return p;
}

c10::IntArrayRef Fold::outer_sizes() const {
  return result_sizes_.slice(0, std::max<size_t>(result_sizes_.size(), 3) - 3);
}

at::Tensor Fold::with_one_batch_dim(const at::Tensor& x) const {
  if (result_sizes_.size() <= 4 || x.dim() <= 3) return x;
  c10::DimVector sizes(outer_sizes());
  sizes.append({x.size(-3), x.size(-2), x.size(-1)});
  return x.expand(sizes).flatten(0, -4);
}

Input Fold::input(const at::Tensor& x, int heads) {
  at::Tensor folded = result_sizes_.size() > 4 ? with_one_batch_dim(unexpanded(x, 2)) : x;
  if (stride_at(folded, 3) != 0 && heads_of(folded) != heads)
    folded = folded.repeat_interleave(heads / heads_of(folded), -3);
  if (!has_aligned_rows(folded)) folded = aligned_copy(unexpanded(folded, 2));
  return describe(owned_.emplace_back(folded).const_data_ptr<float>(), folded);
}

Mask Fold::mask(const at::Tensor& mask) {
  if (!mask.defined()) return {};
  const at::Tensor& folded =
      owned_.emplace_back(result_sizes_.size() > 4 ? with_one_batch_dim(unexpanded(mask)) : mask);
  return {.data = folded.const_data_ptr(),
          .is_bool = folded.scalar_type() == c10::kBool,
          .batch_stride = stride_at(folded, 4),
          .head_stride = stride_at(folded, 3),
          .query_stride = static_cast<int>(stride_at(folded, 2)),
          .key_stride = static_cast<int>(stride_at(folded, 1))};
}

Output Fold::output(const at::Tensor& x) const {
  return describe(x.mutable_data_ptr<float>(), with_one_batch_dim(x));
}

at::Tensor Fold::empty_gradient(const at::Tensor& x, int heads) const {
  const int64_t size = round_up(x.size(-1), kAlignment);
  if (result_sizes_.size() == 4)
    return x.new_empty({sizes_.batches, x.size(-2), heads, size}).transpose(1, 2);
  std::vector<int64_t> sizes = outer_sizes().vec();
  sizes.insert(sizes.end(), {heads, x.size(-2), size});
  return x.new_empty(sizes);
}

at::Tensor Fold::gradient(at::Tensor written, const at::Tensor& x) const {
  if (written.sizes() == x.sizes()) return written;
  written = written.narrow(-1, 0, x.size(-1));
  if (heads_of(written) != heads_of(x)) written = written.unflatten(-3, {heads_of(x), -1}).sum(-3);
  return at::sum_to(written, x.sizes());
}

}  // namespace hotops::ops::attention

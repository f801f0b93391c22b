#include "registration/common/vmap.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>

#include "registration/scan/recurrences/operators.h"

namespace hotops::registration::scan {
namespace {

/// A `Batch` for one scan. A 0-d result is computed as a line of one element.
class ScanBatch {
 public:
  explicit ScanBatch(const Lines& lines)
      : is_scalar_(lines.rank() == 0),
        rank_(std::max<int64_t>(lines.rank(), 1)),
        dim_(from_end(lines.dim, rank_)),
        batch_(rank_) {}

  int64_t dim() const { return dim_; }

  Tensor unwrap(const Tensor& operand) {
    const Tensor unwrapped = batch_.unwrap(operand);
    if (unwrapped.dim() > rank_) size_ = unwrapped.sym_size(0);
    return unwrapped;
  }

  OptionalTensor unwrap(const OptionalTensor& operand) {
    return is_given(operand) ? unwrap(*operand) : operand;
  }

  /// A mapped `initial` has one dim fewer than the operands.
  OptionalTensor unwrap_initial(const OptionalTensor& initial) {
    return is_given(initial) && is_mapped(*initial) ? unwrap(*initial).squeeze(1) : initial;
  }

  /// An unwrapped operand with the batch, if any input so far had one.
  Tensor with_batch(Tensor operand) const {
    if (!size_ || operand.dim() > rank_) return operand;
    at::SymDimVector sizes(rank_ + 1, 1);
    sizes[0] = *size_;
    return operand.expand_symint(at::infer_size_symdimvector(sizes, operand.sym_sizes()));
  }

  Tensor wrap(const Tensor& result) const {
    return batch_.wrap(is_scalar_ && size_ && result.defined() ? result.squeeze(-1) : result);
  }

 private:
  bool is_scalar_;
  int64_t rank_;
  int64_t dim_;
  std::optional<c10::SymInt> size_;
  Batch batch_;
};

// With a batch dim, a 0-d input would lose its low rank in type promotion, so the casts come first.
Tensor recurrence_vmap(const Tensor& a, const Tensor& b, int64_t dim, const OptionalTensor& initial,
                       bool reverse) {
  const Lines lines(a, b, dim, initial);
  const at::ScalarType dtype = ops::scan::result_dtype(a, b, initial);
  const auto cast = [&](const Tensor& x) { return x.to(ops::scan::operand_dtype(dtype, a)); };
  const Tensor cast_a = cast(a);
  const Tensor cast_b = cast(b);
  const OptionalTensor cast_initial = is_given(initial) ? cast(*initial) : initial;
  ScanBatch batch(lines);
  const Tensor gates = batch.unwrap(cast_a);
  const Tensor terms = batch.unwrap(cast_b);
  const OptionalTensor start = batch.unwrap_initial(cast_initial);
  return batch.wrap(
      Recurrence::call(gates, batch.with_batch(terms), batch.dim(), start, reverse).to(dtype));
}

TensorPair recurrence_backward_vmap(const Tensor& grad, const Tensor& a, const OptionalTensor& h,
                                    const OptionalTensor& initial, int64_t dim, bool reverse,
                                    bool of_b) {
  ScanBatch batch(Lines(grad, grad, dim));
  const Tensor grads = batch.unwrap(grad);
  const Tensor gates = batch.unwrap(a);
  const OptionalTensor states = batch.unwrap(h);
  const OptionalTensor start = batch.unwrap_initial(initial);
  const auto [first, second] = RecurrenceBackward::call(batch.with_batch(grads), gates, states,
                                                        start, batch.dim(), reverse, of_b);
  return {batch.wrap(first), batch.wrap(second)};
}

Tensor segmented_cumsum_vmap(const Tensor& x, const Tensor& starts, int64_t dim,
                             const ops::scan::ScanOptions& options) {
  ScanBatch batch(Lines(x, starts, dim));
  return batch.wrap(
      SegmentedCumsum::with(batch.unwrap(x), batch.unwrap(starts), batch.dim(), options));
}

template <class Op, class... Options>
Tensor unary_vmap(const Tensor& x, int64_t dim, Options... options) {
  ScanBatch batch(Lines(x, x, dim));
  return batch.wrap(Op::call(batch.unwrap(x), batch.dim(), options...));
}

template <class Backward>
Tensor gradient_vmap(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                     bool reverse) {
  ScanBatch batch(Lines(grad, grad, dim));
  const Tensor grads = batch.unwrap(grad);
  const Tensor inputs = batch.unwrap(x);
  const Tensor results = batch.unwrap(y);
  return batch.wrap(Backward::call(batch.with_batch(grads), inputs, results, batch.dim(), reverse));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  constexpr auto kKey = DispatchKey::FuncTorchBatched;
  Recurrence::add(library, kKey, recurrence_vmap);
  SegmentedCumsum::add(library, kKey, segmented_kernel<segmented_cumsum_vmap>);
  Cumprod::add(library, kKey, Cumprod::Kernel{unary_vmap<Cumprod, OptionalDtype, bool>});
  Logcumsumexp::add(library, kKey, Logcumsumexp::Kernel{unary_vmap<Logcumsumexp, bool>});
  RecurrenceBackward::add(library, kKey, recurrence_backward_vmap);
  CumprodBackward::add(library, kKey, gradient_vmap<CumprodBackward>);
  LogcumsumexpBackward::add(library, kKey, gradient_vmap<LogcumsumexpBackward>);
}

}  // namespace hotops::registration::scan

// The recurrences' schemas, their CPU, CUDA, Meta and Autocast kernels, and their C++ functions.
#include <hotops/ops.h>

#include "registration/scan/recurrences/operators.h"

namespace hotops::registration::scan {
namespace {

Tensor empty_for(const Lines& lines, const Tensor& like, at::ScalarType dtype) {
  return like.new_empty_symint(lines.sizes, like.options().dtype(dtype));
}

/// Of the inputs, only a single number may be on the CPU.
Tensor not_on_cpu(const Tensor& a, const Tensor& b) { return a.is_cpu() ? b : a; }

Tensor recurrence_meta(const Tensor& a, const Tensor& b, int64_t dim, const OptionalTensor& initial,
                       bool /*reverse*/) {
  return empty_for(Lines(a, b, dim, initial), not_on_cpu(a, b),
                   ops::scan::result_dtype(a, b, initial));
}

TensorPair recurrence_backward_meta(const Tensor& grad, const Tensor& a, const OptionalTensor& h,
                                    const OptionalTensor& initial, int64_t dim, bool /*reverse*/,
                                    bool of_b) {
  const Lines lines = ops::scan::gradient_lines(grad, {a, h.value_or(a)}, dim, initial);
  const at::ScalarType dtype = grad.scalar_type();
  return {is_given(h) ? empty_for(lines, grad, ops::scan::operand_dtype(dtype, a)) : Tensor(),
          of_b ? empty_for(lines, grad, dtype) : Tensor()};
}

Tensor segmented_cumsum_meta(const Tensor& x, const Tensor& starts, int64_t dim,
                             const ops::scan::ScanOptions& options) {
  return empty_for(Lines(x, starts, dim), not_on_cpu(x, starts),
                   ops::scan::result_dtype(x.scalar_type(), options));
}

Tensor cumprod_meta(const Tensor& x, int64_t dim, const ops::scan::ScanOptions& options) {
  return empty_for(Lines(x, x, dim), x, ops::scan::result_dtype(x.scalar_type(), options));
}

Tensor logcumsumexp_meta(const Tensor& x, int64_t dim, bool /*reverse*/) {
  return empty_for(Lines(x, x, dim), x, x.scalar_type());
}

Tensor gradient_meta(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t dim,
                     bool /*reverse*/) {
  return empty_for(ops::scan::gradient_lines(grad, {x, y}, dim), grad, grad.scalar_type());
}

// Autocast leaves `recurrence` and `logcumsumexp` alone, as it does their stock expressions.

Tensor segmented_cumsum_autocast(const Tensor& x, const Tensor& starts, int64_t dim,
                                 const ops::scan::ScanOptions& options) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return SegmentedCumsum::with(x, starts, dim, autocast_options(x.scalar_type(), options));
}

Tensor cumprod_autocast(const Tensor& x, int64_t dim, const ops::scan::ScanOptions& options) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return Cumprod::call(x, dim, autocast_options(x.scalar_type(), options).dtype, options.reverse);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Recurrence::define(
      library,
      "(Tensor a, Tensor b, int dim, Tensor? initial=None, *, bool reverse=False) -> Tensor",
      ops::scan::recurrence, recurrence_meta);
  SegmentedCumsum::define(library,
                          "(Tensor x, Tensor starts, int dim, *, ScalarType? dtype=None, "
                          "bool reverse=False, bool exclusive=False) -> Tensor",
                          segmented_kernel<ops::scan::segmented_cumsum>,
                          segmented_kernel<segmented_cumsum_meta>);
  Cumprod::define(library,
                  "(Tensor x, int dim, *, ScalarType? dtype=None, bool reverse=False) -> Tensor",
                  product_kernel<ops::scan::cumprod>, product_kernel<cumprod_meta>);
  Logcumsumexp::define(library, "(Tensor x, int dim, *, bool reverse=False) -> Tensor",
                       ops::scan::logcumsumexp, logcumsumexp_meta);

  RecurrenceBackward::define(library,
                             "(Tensor grad, Tensor a, Tensor? h, Tensor? initial, int dim, "
                             "bool reverse, bool of_b) -> (Tensor, Tensor)",
                             ops::scan::recurrence_backward, recurrence_backward_meta);
  constexpr auto kGradient = "(Tensor grad, Tensor x, Tensor y, int dim, bool reverse) -> Tensor";
  CumprodBackward::define(library, kGradient, ops::scan::cumprod_backward, gradient_meta);
  LogcumsumexpBackward::define(library, kGradient, ops::scan::logcumsumexp_backward, gradient_meta);

  SegmentedCumsum::add(library, DispatchKey::AutocastCUDA,
                       segmented_kernel<segmented_cumsum_autocast>);
  Cumprod::add(library, DispatchKey::AutocastCUDA, product_kernel<cumprod_autocast>);
}

}  // namespace hotops::registration::scan

at::Tensor hotops::recurrence(const at::Tensor& a, const at::Tensor& b, int64_t dim,
                              const std::optional<at::Tensor>& initial, bool reverse) {
  return registration::scan::Recurrence::call(a, b, dim, initial, reverse);
}

at::Tensor hotops::segmented_cumsum(const at::Tensor& x, const at::Tensor& starts, int64_t dim,
                                    const CumsumOptions& options) {
  return registration::scan::SegmentedCumsum::call(x, starts, dim, options.dtype, options.reverse,
                                                   options.exclusive);
}

at::Tensor hotops::cumprod(const at::Tensor& x, int64_t dim, const CumprodOptions& options) {
  return registration::scan::Cumprod::call(x, dim, options.dtype, options.reverse);
}

at::Tensor hotops::logcumsumexp(const at::Tensor& x, int64_t dim, bool reverse) {
  return registration::scan::Logcumsumexp::call(x, dim, reverse);
}

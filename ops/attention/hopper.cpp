#include "ops/attention/hopper.h"

#include <c10/core/DeviceGuard.h>

#include <cmath>

#include "ops/attention/fold.h"
#include "ops/attention/route.h"
#include "ops/common/device.h"
#include "ops/common/integers.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#if HOTOPS_WITH_HOPPER
#include "ops/attention/cuda/attention.h"
#endif

namespace hotops::ops::attention {
namespace {

double scale_of(const Arguments& a) {
  return a.scale.value_or(1 / std::sqrt(static_cast<double>(a.query.size(-1))));
}

bool suits_kernels(const Arguments& a) {
  const double scale = std::abs(scale_of(a));
  return a.query.scalar_type() == c10::kFloat && is_plain(a.query) && is_plain(a.key) &&
         is_plain(a.value) && (!a.mask.defined() || is_plain(a.mask)) &&
         (scale == 0 || (scale > 0x1p-60 && scale < 0x1p60));
}

/// A call that `choose_route` has accepted, but for its results.
struct Inputs {
  Inputs(const Arguments& a, const ResultLayout& layout, const Sizes& sizes)
      : problem{sizes}, fold(problem, C10_AS_INTARRAYREF_SLOW(layout.sizes)) {
    problem.scale = static_cast<float>(scale_of(a));
    problem.causal = a.is_causal;
    problem.query = fold.input(a.query, problem.heads);
    problem.key = fold.input(a.key, problem.key_heads());
    problem.value = fold.input(a.value, problem.key_heads());
    problem.mask = fold.mask(a.mask);
  }

  Problem problem;
  Fold fold;
};

/// Runs the backward kernels if there are `gradients`, and else the forward ones.
void launch([[maybe_unused]] const Problem& problem,
            [[maybe_unused]] const GradientProblem* gradients,
            [[maybe_unused]] const at::Tensor& on_device) {
#if HOTOPS_WITH_HOPPER
  const Gpu& gpu = gpu_of(on_device.device());
  CUstream_st* const stream = current_stream(on_device.device());
  const c10::DataPtr scratch = on_device.storage().allocator()->allocate(
      gradients ? cuda::backward_scratch_bytes(problem) : cuda::forward_scratch_bytes(problem));
  check_launch(gradients ? cuda::backward(problem, *gradients, gpu, scratch.get(), stream)
                         : cuda::forward(problem, gpu, scratch.get(), stream),
               routes::kHopper);
#endif
}

}  // namespace

Route choose_route(const Arguments& a, const ResultLayout& layout) {
  const Gpu& gpu = gpu_of(a.query.device());
  if (!gpu.has_hopper_kernels) return reasons::kDevice;
  if (is_empty(a) || !suits_kernels(a)) return reasons::kInput;
  const std::optional<Sizes> sizes = folded_sizes(a, C10_AS_INTARRAYREF_SLOW(layout.sizes));
  if (!sizes) return reasons::kInput;
  const char* const reason = why_stock(Call{*sizes, gpu, tensor_cores_setting()});
  return reason ? Route(reason) : Route(*sizes);
}

const char* why_stock(const Arguments& a) {
  if (!gpu_of(a.query.device()).has_hopper_kernels) return reasons::kDevice;
  const std::optional<ResultLayout> layout = result_layout(a);
  const Route route = layout ? choose_route(a, *layout) : reasons::kInput;
  return std::holds_alternative<Sizes>(route) ? nullptr : std::get<const char*>(route);
}

Forward forward_on_hopper(const Arguments& a, const ResultLayout& layout, const Sizes& sizes,
                          bool keeps_statistics) {
  HOTOPS_ROUTE(routes::kHopper);
  const c10::DeviceGuard on_device(a.query.device());
  Inputs in(a, layout, sizes);
  ResultLayout padded = layout;
  padded.sizes.back() = in.problem.value_size;
  const at::Tensor result = empty_result(a, padded);
  const at::Tensor statistics = keeps_statistics ? empty_statistics(a, layout) : at::Tensor();
  in.problem.result = in.fold.output(result);
  if (keeps_statistics)
    in.problem.statistics = static_cast<Statistics*>(statistics.mutable_data_ptr());
  // A backward pass must see the tiles that the forward pass did.
  launch(keeps_statistics ? in.problem : with_groups_as_queries(in.problem), nullptr, result);
  const int64_t size = a.value.size(-1);
  return {size == result.size(-1) ? result
                                  : result.narrow(-1, 0, size).clone(at::MemoryFormat::Contiguous),
          statistics};
}

Gradients backward_on_hopper(const at::Tensor& grad, const Arguments& a, const ResultLayout& layout,
                             const Sizes& sizes, const at::Tensor& result,
                             const at::Tensor& statistics, Wanted wanted) {
  HOTOPS_ROUTE(routes::kHopper);
  const c10::DeviceGuard on_device(a.query.device());
  Inputs in(a, layout, sizes);
  Problem& p = in.problem;
  Fold& fold = in.fold;
  // The kernels only read these two.
  const Input saved = fold.input(result, p.heads);
  p.result = {const_cast<float*>(saved.data), saved.batch_stride, saved.head_stride,
              saved.row_stride};
  const at::Tensor aligned = is_aligned(statistics.const_data_ptr(), alignof(Statistics))
                                 ? statistics
                                 : statistics.clone();
  p.statistics = static_cast<Statistics*>(const_cast<void*>(aligned.const_data_ptr()));

  // The sweep for the queries also feeds the guard, so it runs even if they want no gradient.
  const at::Tensor of_query = fold.empty_gradient(a.query, p.heads);
  GradientProblem gradients{.of_result = fold.input(grad, p.heads), .query = fold.output(of_query)};
  at::Tensor of_key;
  at::Tensor of_value;
  if (wanted[1] || wanted[2]) {
    of_key = fold.empty_gradient(a.key, p.key_heads());
    of_value = fold.empty_gradient(a.value, p.key_heads());
    gradients.key = fold.output(of_key);
    gradients.value = fold.output(of_value);
  }
  launch(p, &gradients, of_query);
  return {wanted[0] ? fold.gradient(of_query, a.query) : at::Tensor(),
          wanted[1] ? fold.gradient(of_key, a.key) : at::Tensor(),
          wanted[2] ? fold.gradient(of_value, a.value) : at::Tensor()};
}

}  // namespace hotops::ops::attention

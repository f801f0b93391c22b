#include "ops/gate/gate.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "ops/common/cpu/huge_pages.h"
#include "ops/common/device.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/gate/cpu/gate.h"
#include "ops/gate/route.h"
#include "ops/gate/stock.h"
#if HOTOPS_WITH_CUDA
#include "ops/gate/cuda/gate.h"
#endif

namespace hotops::ops::gate {
namespace {

using Inputs = std::initializer_list<const at::Tensor*>;
using Results = std::array<at::Tensor, 2>;

/// Plain tensors of one floating dtype, on one device that has kernels.
bool kernels_take(Inputs inputs) {
  const at::Tensor& first = **inputs.begin();
  const std::optional<Dtype> dtype = kernel_dtype(first.scalar_type());
  return dtype && is_floating(*dtype) &&
         std::ranges::all_of(inputs,
                             [&](const at::Tensor* input) {
                               return is_plain(*input) && input->numel() > 0 &&
                                      input->dtype() == first.dtype() &&
                                      input->device() == first.device();
                             }) &&
         (first.is_cpu() || gpu_of(first.device()).has_kernels);
}

/// Stock computes a temporary from the first input alone, and its result's strides follow that
/// temporary's. If the first input is expanded or broadcast, these differ from the strides that one
/// operator over all the inputs would choose.
bool stock_has_other_strides(Inputs inputs) {
  const at::Tensor& first = **inputs.begin();
  const auto is_larger = [&](const at::Tensor* input) {
    return !at::is_expandable_to(input->sizes(), first.sizes());
  };
  return inputs.size() > 1 &&
         (std::ranges::count(first.strides(), 0) > 0 || std::ranges::any_of(inputs, is_larger));
}

void launch(const Problem& problem, const at::Tensor& result) {
  if (result.is_cpu()) {
    HOTOPS_ROUTE(routes::kCpu);
    for (int k = 0; k < result_count(problem.gate); ++k)
      ops::cpu::advise_huge_pages(problem.results[k], result.nbytes());
    cpu::gate(problem);
  } else {
#if HOTOPS_WITH_CUDA
    HOTOPS_ROUTE(routes::kCuda);
    const c10::DeviceGuard on_device(result.device());
    check_launch(cuda::gate(problem, current_stream(result.device())), routes::kCuda);
#endif
  }
}

/// Empty if our kernels cannot serve the call.
std::optional<Results> run(Gate gate, Inputs inputs, double beta = 1.0) {
  if (!kernels_take(inputs) || stock_has_other_strides(inputs)) return std::nullopt;
  // The iterator broadcasts and chooses strides exactly as stock's element-wise operators do.
  const int results = result_count(gate);
  at::TensorIteratorConfig config;
  for (int k = 0; k < results; ++k) config.add_owned_output(at::TensorBase());
  for (const at::Tensor* input : inputs) config.add_borrowed_const_input(*input);
  // With deterministic algorithms on, it would fill the results that it allocates, which on a CPU
  // takes longer than computing them. So there it only describes them, as meta tensors.
  const at::Tensor& first = **inputs.begin();
  const bool describes = first.is_cpu() && at::globalContext().deterministicAlgorithms();
  if (describes) config.check_all_same_device(false).declare_static_device(c10::kMeta);
  const at::TensorIterator iterator = config.build();

  Problem problem{.gate = gate, .count = iterator.numel(), .beta = beta, .inputs = {}};
  const Dtype dtype = *kernel_dtype(iterator.dtype());
  for (int k = 0; k < input_count(gate); ++k) {
    Operand& operand = problem.inputs[k] = {.data = iterator.data_ptr(results + k), .dtype = dtype};
    for (int d = 0; d < iterator.ndim(); ++d) {
      if (!append_dim(operand, iterator.shape()[d],
                      iterator.strides(results + k)[d] / size_of(dtype)))
        return std::nullopt;
    }
  }
  Results out;
  for (int k = 0; k < results; ++k) {
    out[k] = iterator.output(k);
    if (describes)
      out[k] = at::detail::empty_strided_cpu(out[k].sizes(), out[k].strides(), first.scalar_type());
    problem.results[k] = out[k].mutable_data_ptr();
  }
  launch(problem, out[0]);
  return out;
}

}  // namespace

at::Tensor swish(const at::Tensor& x, double beta) {
  if (const auto results = run(Gate::kSwish, {&x}, beta)) return (*results)[0];
  HOTOPS_STOCK_ROUTE(routes::kStock, stock_reason({&x}));
  return stock::swish(x, beta);
}

at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x, double beta) {
  if (const auto results = run(Gate::kSwishBackward, {&x, &grad}, beta)) return (*results)[0];
  HOTOPS_STOCK_ROUTE(routes::kStock, stock_reason({&x, &grad}));
  return stock::swish_backward(grad, x, beta);
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) {
  if (const auto results = run(Gate::kSwiglu, {&gate, &up})) return (*results)[0];
  HOTOPS_STOCK_ROUTE(routes::kStock, stock_reason({&gate, &up}));
  return swish(gate, 1.0).mul(up);
}

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& grad, const at::Tensor& gate,
                                                   const at::Tensor& up) {
  if (const auto results = run(Gate::kSwigluBackward, {&gate, &up, &grad}))
    return {(*results)[0], (*results)[1]};
  HOTOPS_STOCK_ROUTE(routes::kStock, stock_reason({&gate, &up, &grad}));
  return stock::swiglu_backward(grad, gate, up);
}

}  // namespace hotops::ops::gate

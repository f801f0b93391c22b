#include "ops/matmul/fused.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "ops/common/device.h"
#include "ops/common/integers.h"
#include "ops/common/route.h"
#include "ops/matmul/hopper.h"
#include "ops/matmul/on_cpu.h"

namespace hotops::ops::matmul {
namespace {

/// Two products and a swiglu take at least this much longer than the products alone.
constexpr double kSwigluShare = 1.05;

/// Whether the kernels can read the layer beside `first`, whose strides they use for all.
bool suits(const at::Tensor& x, const Layer& layer, const Layer& first) {
  const auto& [weight, bias] = layer;
  return holds_matrices(x.device(), weight) && weight.dim() == 2 && weight.size(1) == x.size(-1) &&
         weight.size(0) % 4 == 0 && weight.strides() == first.weight.strides() &&
         is_row_bias(x.device(), bias, weight.size(0)) && (!bias.defined() || bias.is_contiguous());
}

std::optional<HopperRoute> route_of(const at::Tensor& x, c10::ArrayRef<Layer> layers,
                                    bool is_gated) {
  const auto is_suited = [&](const Layer& layer) { return suits(x, layer, layers[0]); };
  if (!gpu_of(x.device()).has_hopper_kernels || !holds_matrices(x.device(), x) ||
      !std::ranges::all_of(layers, is_suited)) {
    return std::nullopt;
  }
  split::Seams seams{.is_gated = is_gated};
  int64_t columns = 0;
  for (size_t part = 0; part < layers.size(); ++part) {
    if (!is_gated) seams.starts[part] = static_cast<int>(columns);
    columns += layers[part].weight.size(0);
    if (columns > split::kMaxSize) return std::nullopt;
  }
  Call call = call_of(x, layers[0].weight, /*is_weight=*/true);
  // Gated layers cannot slice K as separate ones can, and so may take longer.
  double apart = std::numeric_limits<double>::infinity();
  if (is_gated && call.tensor_cores != Switch::kAlways) {
    const auto alone = choose_route(call);
    if (const auto* hopper = std::get_if<HopperRoute>(&alone)) apart = 2 * hopper->microseconds;
  }
  call.b.sizes.back() = columns;
  call.fused = seams;
  auto route = choose_route(call);
  auto* const hopper = std::get_if<HopperRoute>(&route);
  if (!hopper || hopper->microseconds > kSwigluShare * apart) return std::nullopt;
  return std::move(*hopper);
}

std::vector<at::Tensor> run(const at::Tensor& x, c10::ArrayRef<Layer> layers,
                            const HopperRoute& route, const float* residual = nullptr) {
  HOTOPS_ROUTE(routes::kHopper);
  Problem problem = route.problem;
  problem.residual = residual;
  std::vector<at::Tensor> results;
  c10::DimVector sizes(x.sizes());
  for (size_t number = 0; number < layers.size(); ++number) {
    const auto& [weight, bias] = layers[number];
    Part& part = problem.parts[number];
    if (bias.defined()) part.bias = {bias.const_data_ptr<float>(), 0, 1};
    part.b = weight.const_data_ptr<float>();
    if (number > 0 && problem.seams.is_gated) continue;
    sizes.back() = weight.size(0);
    results.push_back(at::empty(sizes, x.options()));
    part.c = {results.back().mutable_data_ptr<float>(), sizes.back(), 1};
  }
  launch(problem, x, layers[0].weight, results[0], route);
  return results;
}

on_cpu::Operands operands_of(const at::Tensor& x, const Layer& layer) {
  return {x, layer.weight, layer.bias, /*is_weight=*/true};
}

/// Whether the residual is laid out as the layer's result will be.
bool is_like_result(const at::Tensor& residual, const at::Tensor& x, const Layer& layer) {
  c10::DimVector sizes(x.sizes());
  sizes.back() = layer.weight.size(0);
  return is_fp32_on(x.device(), residual) && residual.is_contiguous() && residual.sizes() == sizes;
}

}  // namespace

std::optional<at::Tensor> linear_add(const at::Tensor& x, const Layer& layer,
                                     const at::Tensor& residual) {
  if (x.is_cpu()) {
    if (on_cpu::why_stock(operands_of(x, layer), on_cpu::Fused::kCheapStep) ||
        !is_like_result(residual, x, layer))
      return std::nullopt;
    return on_cpu::run(operands_of(x, layer), {.residual = residual.const_data_ptr<float>()});
  }
  const std::optional<HopperRoute> route = route_of(x, layer, /*is_gated=*/false);
  if (!route || !is_like_result(residual, x, layer) || !is_aligned(residual.const_data_ptr(), 16))
    return std::nullopt;
  return run(x, layer, *route, residual.const_data_ptr<float>())[0];
}

std::optional<at::Tensor> gated_linear(const at::Tensor& x, const Layer& gate, const Layer& up) {
  if (x.is_cpu()) {
    const auto is_taken = [&](const Layer& layer) {
      return !on_cpu::why_stock(operands_of(x, layer), on_cpu::Fused::kExponential);
    };
    if (!is_taken(gate) || !is_taken(up) || gate.weight.size(0) != up.weight.size(0))
      return std::nullopt;
    const at::Tensor factor = on_cpu::run(operands_of(x, up), {});
    return on_cpu::run(operands_of(x, gate), {.activation = Activation::kSwish,
                                              .factor = factor.const_data_ptr<float>()});
  }
  const Layer layers[] = {gate, up};
  const std::optional<HopperRoute> route = route_of(x, layers, /*is_gated=*/true);
  if (!route || gate.weight.size(0) != up.weight.size(0)) return std::nullopt;
  return run(x, layers, *route)[0];
}

std::optional<std::vector<at::Tensor>> linears(const at::Tensor& x, c10::ArrayRef<Layer> layers) {
  if (layers.empty() || layers.size() > split::kMaxParts) return std::nullopt;
  const std::optional<HopperRoute> route = route_of(x, layers, /*is_gated=*/false);
  if (!route) return std::nullopt;
  return run(x, layers, *route);
}

}  // namespace hotops::ops::matmul

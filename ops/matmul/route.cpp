#include "ops/matmul/route.h"

namespace hotops::ops::matmul {
namespace {

/// The model's estimate is off by up to this factor, and a tie goes to stock.
constexpr double kMargin = 1.15;
/// Below this, the host's time for our launches outlasts stock's whole product.
constexpr double kShortestMicroseconds = 20;

}  // namespace

std::optional<cuda::MatmulPlan> choose_route(const MatmulCall& call) {
  if (!call.gpu.has_hopper_kernels || call.allows_tf32) return std::nullopt;
  const double stock = cuda::stock_microseconds(call.problem);
  if (stock < kShortestMicroseconds) return std::nullopt;
  const auto plan = cuda::plan_matmul(call.problem, call.gpu, call.gathers_a);
  return plan && plan->microseconds * kMargin < stock ? plan : std::nullopt;
}

}  // namespace hotops::ops::matmul

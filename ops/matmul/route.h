// Chooses between the Hopper kernel and stock, from a plain description of the product.
#pragma once

#include <optional>

#include "ops/common/gpu.h"
#include "ops/matmul/cuda/plan.h"
#include "ops/matmul/problem.h"

namespace hotops::ops::matmul {

namespace routes {
inline constexpr char kHopper[] = "hotops::matmul/hopper";
inline constexpr char kStock[] = "hotops::matmul/stock";
}  // namespace routes

/// An FP32 product on a GPU.
struct MatmulCall {
  MatmulProblem problem;
  Gpu gpu;
  bool allows_tf32 = false;
  bool gathers_a = false;  ///< The batch dims of `a` do not fold into rows without a copy.
};

/// The plan for the Hopper route, or none if the product is stock's to make.
std::optional<cuda::MatmulPlan> choose_route(const MatmulCall& call);

}  // namespace hotops::ops::matmul

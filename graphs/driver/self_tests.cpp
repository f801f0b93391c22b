#include "graphs/driver/self_tests.h"

#include <ATen/ops/scaled_dot_product_attention.h>

namespace hotops::graphs::driver {
namespace {

/// Half of a matrix, as heads of 64 channels that are a quarter as long as it is.
at::Tensor heads(const at::Tensor& matrix, int64_t half) {
  return matrix.view({2, 1, -1, matrix.size(0) / 4, 64})[half];
}

}  // namespace

const std::vector<SelfTest>& self_tests() {
  using In = const at::Tensor&;
  using Out = std::vector<at::Tensor>;
  static const std::vector<SelfTest> tests = {
      {"hotops::cumsum", [](In a, In) { return Arguments{a, 1}; },
       [](In a, In) { return Out{a.cumsum(1)}; }},
      {"hotops::masked_cumsum", [](In a, In b) { return Arguments{a, b.gt(0.5), 1}; },
       [](In a, In b) { return Out{a.mul(b.gt(0.5)).cumsum(1)}; }},
      {"hotops::swish", [](In a, In) { return Arguments{a}; },
       [](In a, In) { return Out{a.mul(a.sigmoid())}; }},
      {"hotops::swiglu", [](In a, In b) { return Arguments{a, b}; },
       [](In a, In b) { return Out{a.mul(a.sigmoid()).mul(b)}; }},
      {"hotops::matmul", [](In a, In b) { return Arguments{a, b}; },
       [](In a, In b) { return Out{a.matmul(b)}; }},
      {"hotops::linear", [](In a, In b) { return Arguments{a, b}; },
       [](In a, In b) { return Out{a.matmul(b.t())}; }},
      {"hotops::attention",
       [](In a, In b) { return Arguments{heads(a, 0), heads(b, 0), heads(b, 1)}; },
       [](In a, In b) {
         return Out{at::scaled_dot_product_attention(heads(a, 0), heads(b, 0), heads(b, 1))};
       }},
  };
  return tests;
}

}  // namespace hotops::graphs::driver

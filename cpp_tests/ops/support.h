// What the operators' tests share: the routes that a call took, and how far a result is off.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "cpp_tests/devices.h"

namespace hotops::testing {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Routes = std::vector<std::string>;

/// The routes that `call` enters, as the profiler would list them.
template <class Call>
Routes routes_of(const Call& call) {
  static thread_local Routes seen;
  seen.clear();
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& range) -> std::unique_ptr<at::ObserverContext> {
        if (std::string_view(range.name()).starts_with("hotops::")) seen.emplace_back(range.name());
        return nullptr;
      }));
  call();
  at::removeCallback(handle);
  return seen;
}

/// The result of `call`, which must take exactly these routes.
template <class Call>
at::Tensor by_routes(const Routes& expected, const Call& call) {
  at::Tensor result;
  EXPECT_EQ(routes_of([&] { result = call(); }), expected);
  return result;
}

inline at::Tensor floats(c10::ArrayRef<float> values, c10::Device device) {
  return at::tensor(values, c10::kFloat).to(device);
}

inline double relative_error(const at::Tensor& result, const at::Tensor& exact) {
  return (result.to(c10::kDouble) - exact).norm().item<double>() / exact.norm().item<double>();
}

/// Equal in shape, dtype and every value, with NaN equal to NaN.
inline ::testing::AssertionResult same(const at::Tensor& got, const at::Tensor& wanted) {
  if (got.sizes() != wanted.sizes() || got.dtype() != wanted.dtype()) {
    return ::testing::AssertionFailure()
           << c10::str(got.dtype(), got.sizes(), " instead of ", wanted.dtype(), wanted.sizes());
  }
  const at::Tensor differs =
      got.ne(wanted).logical_and(got.eq(got).logical_or(wanted.eq(wanted))).flatten();
  if (!differs.any().item<bool>()) return ::testing::AssertionSuccess();
  const auto first = differs.to(c10::kByte).argmax().item<int64_t>();
  return ::testing::AssertionFailure()
         << differs.sum().item<int64_t>() << " of " << got.numel() << " differ; element " << first
         << " is " << got.flatten()[first].item<double>() << " instead of "
         << wanted.flatten()[first].item<double>();
}

}  // namespace hotops::testing

// What the operators' tests share: the routes that a call took, and how far a result is off.
#pragma once

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "cpp_tests/devices.h"

namespace hotops::testing {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Routes = std::vector<std::string>;

struct ProfilerRange {
  std::string name;
  std::string reason;  ///< Of a stock route.
};

/// The ranges that `call` enters, as the profiler would list them.
template <class Call>
std::vector<ProfilerRange> ranges_of(const Call& call) {
  static thread_local std::vector<ProfilerRange> seen;
  seen.clear();
  const auto record = [](const at::RecordFunction& range) -> std::unique_ptr<at::ObserverContext> {
    const bool has_reason = range.inputs().size() == 1 && range.inputs()[0].isString();
    seen.push_back({range.name(), has_reason ? range.inputs()[0].toStringRef() : ""});
    return nullptr;
  };
  const auto handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(record).needsInputs(true));
  call();
  at::removeCallback(handle);
  return seen;
}

template <class Call>
Routes routes_of(const Call& call) {
  Routes routes;
  for (const ProfilerRange& range : ranges_of(call)) {
    if (range.name.starts_with("hotops::")) routes.push_back(range.name);
  }
  return routes;
}

/// Why `call` goes to stock, or nothing if it does not.
template <class Call>
std::string stock_reason_of(const Call& call) {
  for (const ProfilerRange& range : ranges_of(call)) {
    if (range.name.ends_with("/stock")) return range.reason;
  }
  return "";
}

/// Whether `call` fills a tensor with deterministic algorithms on, as `empty` then does.
template <class Call>
bool fills_when_deterministic(const Call& call) {
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  const std::vector<ProfilerRange> ranges = ranges_of(call);
  at::globalContext().setDeterministicAlgorithms(false, /*warn_only=*/false);
  return std::ranges::count(ranges, "aten::fill_", &ProfilerRange::name) > 0;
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

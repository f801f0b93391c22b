// A fixture that runs each of its cases on the CPU and on the GPU.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/Device.h>
#include <gtest/gtest.h>

#include <cstdlib>

namespace hotops::testing {

/// Skips the running test if there is no GPU, or fails it when HOTOPS_REQUIRE_GPU is set.
inline void need_gpu() {
  if (at::detail::getCUDAHooks().hasCUDA()) return;
  ASSERT_EQ(std::getenv("HOTOPS_REQUIRE_GPU"), nullptr) << "a GPU is required and none was found";
  GTEST_SKIP() << "no GPU";
}

class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override { need_gpu(); }
};

class OnEachDevice : public ::testing::TestWithParam<c10::DeviceType> {
 protected:
  void SetUp() override {
    if (device().is_cuda()) need_gpu();
  }
  static c10::Device device() { return GetParam(); }
};

}  // namespace hotops::testing

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
/// Declares `Suite` for use with TEST_P.
#define HOTOPS_DEVICE_SUITE(Suite)                                            \
  using Suite = ::hotops::testing::OnEachDevice;                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(c10::kCPU, c10::kCUDA), \
                           [](const auto& p) { return c10::DeviceTypeName(p.param, true); })
// NOLINTEND(bugprone-macro-parentheses)

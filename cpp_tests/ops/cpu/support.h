// What the tests of the CPU kernels share: the builds to run, and arrays of any dtype and layout.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "ops/common/cpu/isa.h"
#include "ops/common/operand.h"

namespace hotops::ops::cpu {

/// Small whole numbers, whose sums are exact in any order.
inline std::vector<float> whole_numbers(int64_t count, std::mt19937& random) {
  std::vector<float> numbers(count);
  std::ranges::generate(numbers, [&] { return static_cast<float>(random() % 7) - 3; });
  return numbers;
}

/// One build of a function that chooses among inner loops.
template <class Choose>
struct BuildOf {
  std::string name;
  Isa needs;
  Choose* choose;

  friend void PrintTo(const BuildOf& build, std::ostream* out) { *out << build.name; }
};

template <class Choose>
class OnEachBuild : public ::testing::TestWithParam<BuildOf<Choose>> {
 protected:
  void SetUp() override {
    if (this->GetParam().needs > supported_isa()) GTEST_SKIP() << "this processor cannot run it";
  }
};

/// Declares `Suite` for use with TEST_P, over the builds of `function`, and `Build` as its
/// parameter.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define HOTOPS_BUILD_SUITE(Suite, Choose, function)                                            \
  namespace wide {                                                                             \
  Choose function;                                                                             \
  }                                                                                            \
  using Build = BuildOf<Choose>;                                                               \
  using Suite = OnEachBuild<Choose>;                                                           \
  INSTANTIATE_TEST_SUITE_P(                                                                    \
      , Suite,                                                                                 \
      ::testing::Values(Build{"baseline", Isa::kBaseline, baseline::function},                 \
                        Build{"avx2", Isa::kAvx2, HOTOPS_FOR_ISA(Isa::kAvx2, function)},       \
                        Build{"avx512", Isa::kAvx512, HOTOPS_FOR_ISA(Isa::kAvx512, function)}, \
                        Build{"wide", Isa::kBaseline, wide::function}),                        \
      ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

class ThreadCount {
 public:
  explicit ThreadCount(int threads) { at::set_num_threads(threads); }
  ~ThreadCount() { at::set_num_threads(before_); }

 private:
  int before_ = at::get_num_threads();
};

constexpr Dtype kFloatingDtypes[] = {Dtype::kHalf, Dtype::kBFloat16, Dtype::kFloat, Dtype::kDouble};

template <class F>
auto with_c10_type(Dtype dtype, F f) {
  if (size_of(dtype) == 1) return f(uint8_t{});
  if (dtype == Dtype::kInt32) return f(int32_t{});
  if (dtype == Dtype::kInt64) return f(int64_t{});
  if (dtype == Dtype::kHalf) return f(c10::Half{});
  if (dtype == Dtype::kBFloat16) return f(c10::BFloat16{});
  return dtype == Dtype::kFloat ? f(float{}) : f(double{});
}

inline double rounded(double value, Dtype dtype) {
  return with_c10_type(dtype,
                       [&]<class T>(T) { return static_cast<double>(static_cast<T>(value)); });
}

inline bool same_value(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Memory of exactly the needed size, so that a sanitizer sees any access beyond it.
class Array {
 public:
  Array(Dtype dtype, int64_t count) : Array(dtype, {count}, {1}) {}

  Array(Dtype dtype, const std::vector<double>& values) : Array(dtype, std::ssize(values)) {
    fill([next = values.begin()]() mutable { return *next++; });
  }

  /// Sizes and strides are lowest digit first.
  Array(Dtype dtype, const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides)
      : layout_{.dtype = dtype, .dims = static_cast<int>(sizes.size())} {
    std::ranges::copy(sizes, layout_.sizes.begin());
    std::ranges::copy(strides, layout_.strides.begin());
    const int64_t count = std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
    bytes_.assign((offset(count - 1) + 1) * size_of(dtype), 0xab);
  }

  /// Splits `count` into dims at random, and transposes, slices and broadcasts them.
  static Array with_random_layout(Dtype dtype, int64_t count, std::mt19937& random) {
    std::vector<int64_t> sizes{1};
    for (int64_t factor = 2; count > 1; ++factor) {
      for (; count % factor == 0; count /= factor) {
        if (sizes.size() < Operand::kMaxDims && random() % 3 == 0) sizes.push_back(1);
        sizes[random() % sizes.size()] *= factor;
      }
    }
    std::vector<size_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    if (random() % 2 == 0) std::ranges::shuffle(order, random);
    std::vector<int64_t> strides(sizes.size());
    int64_t stride = random() % 4 == 0 ? 2 : 1;
    for (const size_t dim : order) {
      if (random() % 5 == 0) continue;
      strides[dim] = stride;
      stride = stride * sizes[dim] + static_cast<int64_t>(random() % 2);
    }
    return {dtype, sizes, strides};
  }

  Array& fill(const std::function<double()>& next) {
    with_c10_type(layout_.dtype, [&]<class T>(T) {
      std::generate_n(as<T>(), bytes_.size() / sizeof(T), [&] { return static_cast<T>(next()); });
    });
    return *this;
  }

  double operator[](int64_t index) const {
    return with_c10_type(layout_.dtype, [&]<class T>(T) {
      return static_cast<double>(reinterpret_cast<const T*>(bytes_.data())[offset(index)]);
    });
  }

  template <class T = void>
  T* as() {
    return reinterpret_cast<T*>(bytes_.data());
  }

  Operand operand() const {
    Operand operand = layout_;
    operand.data = bytes_.data();
    return operand;
  }

  bool same_bits(const Array& other) const { return bytes_ == other.bytes_; }

 private:
  int64_t offset(int64_t index) const {
    if (layout_.dense()) return index;
    int64_t offset = 0;
    for (int dim = 0; dim < layout_.dims; index /= layout_.sizes[dim++]) {
      offset += index % layout_.sizes[dim] * layout_.strides[dim];
    }
    return offset;
  }

  Operand layout_;
  std::vector<uint8_t> bytes_;
};

}  // namespace hotops::ops::cpu

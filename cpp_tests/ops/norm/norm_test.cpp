// The choice of route, and what only C++ callers can ask for. The Python tests cover the kernels.
#include "ops/norm/norm.h"

#include <ATen/ops/randn.h>

#include "cpp_tests/ops/support.h"
#include "ops/norm/route.h"
#include "ops/norm/stock.h"

namespace hotops::ops::norm {
namespace {

using namespace hotops::testing;

TEST(NormRoute, LeavesStockWhatTheKernelsDoNotTake) {
  const auto reason = [](std::optional<Dtype> dtype, int64_t rows, int64_t width, int64_t limit) {
    const char* found = why_stock({dtype, rows, width, limit});
    return std::string(found ? found : "");
  };
  for (const Dtype dtype : {Dtype::kHalf, Dtype::kBFloat16, Dtype::kFloat})
    EXPECT_EQ(reason(dtype, 100, 100, 100), "");
  EXPECT_EQ(reason(Dtype::kFloat, 1, 1, 0), reasons::kDevice);
  EXPECT_EQ(reason(Dtype::kDouble, 1, 1, 100), reasons::kInput);
  EXPECT_EQ(reason(Dtype::kInt32, 1, 1, 100), reasons::kInput);
  EXPECT_EQ(reason(std::nullopt, 1, 1, 100), reasons::kInput);
  EXPECT_EQ(reason(Dtype::kFloat, 101, 1, 100), reasons::kInput);
  EXPECT_EQ(reason(Dtype::kFloat, 1, 101, 100), reasons::kInput);
  EXPECT_EQ(reason(Dtype::kFloat, 0, 1, 100), reasons::kSize);
  EXPECT_EQ(reason(Dtype::kFloat, 1, 0, 100), reasons::kSize);
}

HOTOPS_DEVICE_SUITE(Norms);

/// Checks both operators on `x + residual`, whatever is wanted of that sum.
void expect_each_sum(const at::Tensor& x, const at::Tensor& residual) {
  const c10::SymInt width = x.size(-1);
  const at::Tensor weight = at::randn({x.size(-1)}, x.options());
  const double tolerance = x.element_size() == 2 ? 2e-2 : 1e-5;
  for (const bool is_centered : {true, false}) {
    const auto [norm, sum] = is_centered ? stock::add_layer_norm(x, residual, width, weight, {}, 1)
                                         : stock::add_rms_norm(x, residual, width, weight, 1);
    for (const Sum wanted : {Sum::kAsStock, Sum::kContiguous, Sum::kDropped}) {
      SCOPED_TRACE(c10::str(x.strides(), " ", is_centered, " ", static_cast<int>(wanted)));
      const auto [our_norm, our_sum] =
          is_centered ? add_layer_norm(x, residual, width, weight, {}, 1, wanted)
                      : add_rms_norm(x, residual, width, weight, 1, wanted);
      EXPECT_TRUE(our_norm.allclose(norm, tolerance, tolerance));
      EXPECT_EQ(our_norm.strides(), norm.strides());
      ASSERT_EQ(our_sum.defined(), wanted != Sum::kDropped);
      if (wanted == Sum::kDropped) continue;
      EXPECT_TRUE(same(our_sum, sum));
      EXPECT_EQ(our_sum.strides(), (wanted == Sum::kAsStock ? sum : sum.contiguous()).strides());
    }
  }
}

TEST_P(Norms, GiveTheSumThatIsAskedFor) {
  for (const auto dtype : {c10::kFloat, c10::kBFloat16, c10::kDouble}) {
    for (const int64_t width : {35, 64, 20001}) {
      const auto random = [&](at::IntArrayRef sizes) {
        return at::randn(sizes, device()).to(dtype);
      };
      const at::Tensor dense = random({2, 3, width});
      expect_each_sum(dense, random({3, width}));
      expect_each_sum(random({3, 2, width}).transpose(0, 1), dense);
      expect_each_sum(random({2, width, 3}).mT(), dense);
      expect_each_sum(random({2, 3, width, 4}).permute({0, 3, 1, 2}), random({width}));
    }
  }
}

TEST_P(Norms, AddPermutedRowsInTheKernelIfTheSumMayBeContiguous) {
  const at::Tensor x = at::randn({3, 2, 8}, device()).transpose(0, 1);
  for (const Sum wanted : {Sum::kAsStock, Sum::kContiguous, Sum::kDropped}) {
    const auto call = [&] { add_layer_norm(x, x, c10::SymInt(8), {}, {}, 1, wanted); };
    EXPECT_EQ(routes_of(call), Routes{device().is_cpu() ? routes::kCpu : routes::kCuda});
    EXPECT_EQ(std::ranges::count(ranges_of(call), "aten::add", &ProfilerRange::name),
              wanted == Sum::kAsStock ? 1 : 0);
  }
}

TEST(NormsOnCpu, DoNotFillTheirResultsWhenDeterministic) {
  const at::Tensor x = at::randn({3, 8});
  EXPECT_FALSE(fills_when_deterministic([&] { layer_norm(x, c10::SymInt(8), {}, {}, 1); }));
}

}  // namespace
}  // namespace hotops::ops::norm

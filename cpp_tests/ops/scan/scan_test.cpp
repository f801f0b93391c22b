#include "ops/scan/scan.h"

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>

#include "cpp_tests/ops/support.h"
#include "ops/scan/route.h"
#include "ops/scan/stock.h"

namespace hotops::ops::scan {
namespace {

using namespace hotops::testing;

HOTOPS_DEVICE_SUITE(Scan);
using HugeScan = OnGpu;
using Shape = std::vector<int64_t>;

/// (outer, length, inner), scanned along dim 1: every regime, aligned and not, full and ragged.
const std::vector<Shape> kShapes = {
    {1, 1, 1},      {3, 1025, 1},  {5000, 3, 1}, {900, 32, 1},  {7, 4999, 1},  {3, 50257, 1},
    {1, 300001, 1}, {2, 20011, 3}, {150, 41, 7}, {1, 9000, 32}, {2, 2500, 67}, {1, 700, 264},
    {3, 301, 333},  {1, 2, 40001}, {40, 5, 100}, {2, 100, 516},
};

Routes fused(c10::Device device) { return {device.is_cpu() ? routes::kCpu : routes::kCuda}; }

/// Small whole numbers: their sums are exact in any order, so a result is right or wrong to the
/// bit.
at::Tensor whole_numbers(const Shape& shape, c10::ScalarType dtype, c10::Device device) {
  const bool is_unsigned = dtype == c10::kBool || dtype == c10::kByte;
  return at::randint(is_unsigned ? 0 : -2, 3, shape, device).to(dtype);
}

/// The stock expression in float64, along the last dim, where stock is not slow.
template <class Stock>
at::Tensor exact(const Stock& stock, const at::Tensor& x, const at::Tensor& mask,
                 ScanOptions options, int64_t dim = 1) {
  const auto lines = [&](const at::Tensor& t) {
    return t.expand(x.sizes()).to(c10::kDouble).transpose(dim, -1);
  };
  options.dtype = std::nullopt;
  return stock(lines(x), lines(mask), -1, options).transpose(dim, -1);
}

void expect_exact(const at::Tensor& x, const at::Tensor& mask, const ScanOptions& options,
                  int64_t dim = 1) {
  SCOPED_TRACE(c10::str(x.dtype(), x.sizes(), x.strides(), " mask ", mask.dtype(), mask.strides(),
                        " dim ", dim, " reverse ", options.reverse, " exclusive ",
                        options.exclusive, " drop ", options.drop_masked));
  const auto dtype = options.dtype.value_or(x.is_floating_point() ? x.scalar_type() : c10::kLong);
  const at::Tensor before =
      by_routes(fused(x.device()), [&] { return masked_cumsum(x, mask, dim, options); });
  EXPECT_TRUE(before.is_contiguous());
  EXPECT_TRUE(same(before, exact(stock::masked_cumsum, x, mask, options, dim).to(dtype)));
  if (!x.is_floating_point()) return;
  const at::Tensor after =
      by_routes(fused(x.device()), [&] { return cumsum_then_mask(x, mask, dim, options); });
  EXPECT_TRUE(same(after, exact(stock::cumsum_then_mask, x, mask, options, dim).to(dtype)));
}

ScanOptions nth_options(int n) {
  return {.reverse = (n & 1) != 0, .exclusive = (n & 2) != 0, .drop_masked = (n & 4) != 0};
}

TEST_P(Scan, IsExactInEveryRegimeWithEveryOption) {
  for (const Shape& shape : kShapes) {
    const at::Tensor x = whole_numbers(shape, c10::kFloat, device());
    const at::Tensor mask = whole_numbers(shape, c10::kBool, device());
    for (int n = 0; n < 8; ++n) expect_exact(x, mask, nth_options(n));
  }
}

TEST_P(Scan, FusesEveryListedDtypeAndMask) {
  int n = 0;
  for (const auto dtype : {c10::kHalf, c10::kBFloat16, c10::kFloat, c10::kDouble, c10::kInt,
                           c10::kLong, c10::kBool, c10::kByte}) {
    for (const Shape& shape : kShapes) {
      const at::Tensor x = whole_numbers(shape, dtype, device());
      for (const auto mask_dtype : {c10::kBool, dtype == c10::kBool ? dtype : c10::kByte, dtype}) {
        expect_exact(x, whole_numbers(shape, mask_dtype, device()), nth_options(++n));
      }
      const at::Tensor plain =
          by_routes(fused(device()), [&] { return cumsum(x, 1, ScanOptions{}); });
      EXPECT_TRUE(same(
          plain, exact(stock::masked_cumsum, x, at::ones({}, device()), {}).to(plain.dtype())));
      if (dtype == c10::kInt) expect_exact(x, x.gt(0), {.dtype = c10::kInt});
    }
  }
}

TEST_P(Scan, ReadsViewsAndBroadcastMasksInPlace) {
  int n = 0;
  for (const auto dtype : {c10::kFloat, c10::kBFloat16, c10::kDouble}) {
    const at::Tensor base = whole_numbers({6, 700, 72}, dtype, device());
    for (const at::Tensor& x : {base, base.transpose(1, 2), base.permute({2, 1, 0}),
                                base.slice(2, 8, 48), base.slice(2, 1, 4), base.slice(1, 1, 700, 2),
                                base.flatten().slice(0, 1, 302395).view({6, 499, 101}),
                                base.slice(1, 0, 1).expand({6, 700, 72})}) {
      const Shape s = x.sizes().vec();
      for (const Shape& mask : {s, Shape{s[0], s[1], 1}, Shape{s[1], 1}, Shape{s[2]}, Shape{}}) {
        ++n;
        expect_exact(x, whole_numbers(mask, c10::kBool, device()), nth_options(n), n % 3);
      }
    }
  }
}

TEST_P(Scan, IsExactOnTransposedInputInEveryRegime) {
  int n = 0;
  for (const auto dtype : {c10::kFloat, c10::kHalf, c10::kInt}) {
    for (const Shape& shape : kShapes) {
      const at::Tensor x = whole_numbers(shape, dtype, device()).mT();
      for (const at::Tensor& mask : {x.gt(0), x.lt(1).contiguous()}) {
        for (const int64_t dim : {1, 2}) expect_exact(x, mask, nth_options(++n / 3), dim);
      }
    }
  }
}

TEST_P(Scan, IsExactWithAPaddingMaskInEveryRegime) {
  int n = 0;
  for (const auto dtype : {c10::kFloat, c10::kBFloat16, c10::kDouble}) {
    for (const Shape& shape : kShapes) {
      const at::Tensor x = whole_numbers(shape, dtype, device());
      for (const auto mask_dtype : {c10::kBool, dtype}) {
        expect_exact(x, whole_numbers({shape[0], shape[1], 1}, mask_dtype, device()),
                     nth_options(++n / 2));
      }
      expect_exact(x.new_ones({}).expand(shape), x.gt(0),
                   nth_options(n / 2));  // The gradient of a sum.
    }
  }
}

TEST_P(Scan, ConvertsRareCombinationsFirst) {
  const at::Tensor x = whole_numbers({5, 3000}, c10::kShort, device());
  const at::Tensor weights = whole_numbers({3000}, c10::kHalf, device());
  const Routes converted{routes::kConvert, fused(device())[0]};
  EXPECT_TRUE(same(by_routes(converted, [&] { return cumsum(x, 1, ScanOptions{}); }), x.cumsum(1)));
  const at::Tensor bf16 = x.to(c10::kBFloat16);
  EXPECT_TRUE(same(by_routes(converted, [&] { return masked_cumsum(bf16, weights, 1, {}); }),
                   (bf16 * weights).cumsum(1)));
  EXPECT_TRUE(same(cumsum(floats({0.6F, 0.6F, 0.6F}, device()), 0, {.dtype = c10::kLong}),
                   x.new_zeros({3}, c10::kLong)));
}

TEST_P(Scan, SaysWhyItGoesToStock) {
  const auto reason = [](const at::Tensor& x) {
    return stock_reason_of([&] { masked_cumsum(x, x, 0, {}); });
  };
  const at::Tensor x = at::ones({3}, device());
  EXPECT_EQ(reason(x), "");
  EXPECT_EQ(reason(x.to(c10::kComplexFloat)), "input");
  EXPECT_EQ(reason(x.slice(0, 0, 0)), "size");
  EXPECT_EQ(reason(x.to(c10::kMeta)), "device");
}

TEST(CpuScans, WriteTheirResultOnlyOnceWhenAlgorithmsAreDeterministic) {
  const at::Tensor x = at::ones({100});
  EXPECT_TRUE(fills_when_deterministic([&] { x.new_empty({100}); }));
  EXPECT_FALSE(fills_when_deterministic([&] { cumsum(x, 0, ScanOptions{}); }));
}

TEST_P(Scan, IntegerProductsWrapBeforeTheyWiden) {
  for (const auto& [dtype, value] : {std::pair{c10::kInt, 100000}, std::pair{c10::kByte, 200}}) {
    const at::Tensor x = at::ones({100}, device()).mul(value).to(dtype);
    EXPECT_TRUE(same(masked_cumsum(x, x, 0, {}), (x * x).cumsum(0)));
  }
}

TEST_P(Scan, CountsAnyTrueByteAsOne) {
  const at::Tensor bytes = floats({255, 0, 2}, device()).to(c10::kByte).repeat({50});
  const at::Tensor mask = bytes.view(c10::kBool);
  const at::Tensor counts = bytes.ne(0).cumsum(0);
  EXPECT_TRUE(same(cumsum(mask, 0, ScanOptions{}), counts));
  for (const auto dtype : {c10::kHalf, c10::kFloat, c10::kLong}) {
    for (const bool drop : {false, true}) {
      EXPECT_TRUE(same(masked_cumsum(mask.new_ones({150}, dtype), mask, 0, {.drop_masked = drop}),
                       counts.to(dtype)));
    }
  }
}

TEST_P(Scan, AReusedTemporaryGetsStocksStrides) {
  const at::Tensor x = at::ones({2, 3, 4, 1}, device()).permute({0, 3, 1, 2});
  const at::Tensor mask = x.new_ones({1}, c10::kDouble);
  EXPECT_EQ(masked_cumsum(x, mask, 1, {}).strides(), (x * mask).cumsum(1).strides());
}

TEST_P(Scan, TakesTheMaskAsEitherFactor) {
  const at::Tensor x = whole_numbers({4, 50}, c10::kFloat, device());
  const at::Tensor mask = x.gt(0);
  EXPECT_TRUE(same(by_routes(fused(device()), [&] { return masked_cumsum(mask, x, 1, {}); }),
                   (mask * x).cumsum(1)));
}

TEST_P(Scan, SpreadsNanAndInfinityAsStockDoes) {
  for (const auto dtype : {c10::kFloat, c10::kHalf, c10::kBFloat16}) {
    const auto row = [&](c10::ArrayRef<float> values) {
      return floats(values, device()).to(dtype);
    };
    const at::Tensor mask = row({1, 0, 1}).to(c10::kBool);
    EXPECT_TRUE(same(masked_cumsum(row({1, kNan, 2}), mask, 0, {}), row({1, kNan, kNan})));
    EXPECT_TRUE(
        same(masked_cumsum(row({1, kNan, 2}), mask, 0, {.drop_masked = true}), row({1, 1, 3})));
    EXPECT_TRUE(same(cumsum(row({1, kInf, 2}), 0, {.exclusive = true}), row({0, 1, kInf})));
  }
}

TEST_P(Scan, KeepsNanInsideItsOwnLine) {
  for (const Shape& shape : kShapes) {
    const at::Tensor x = whole_numbers(shape, c10::kFloat, device());
    x.flatten()[x.numel() / 2].view(c10::kInt).fill_(-1);  // The NaN whose bits are all ones.
    for (int n = 0; n < 2; ++n) expect_exact(x, x.ne(0), nth_options(n));
  }
}

TEST_P(Scan, DimRefersToTheBroadcastShape) {
  const at::Tensor mask = floats({1, 0, 1, 1, 1, 0}, device()).view({2, 3});
  EXPECT_TRUE(same(masked_cumsum(floats({1, 2, 3}, device()), mask, 0, {}),
                   floats({1, 0, 3, 2, 2, 3}, device()).view({2, 3})));
}

TEST_P(Scan, HandlesEmptyAndZeroDimInputAndBadArguments) {
  const at::Tensor empty = at::ones({3, 0}, device());
  EXPECT_TRUE(same(cumsum(empty, 1, ScanOptions{}), empty));
  const at::Tensor scalar = at::ones({}, device());
  EXPECT_TRUE(same(cumsum(scalar, 0, ScanOptions{}), scalar));
  EXPECT_TRUE(same(cumsum(scalar, -1, {.exclusive = true}), scalar * 0));
  EXPECT_THROW(cumsum(at::ones({2, 2}, device()), 2, ScanOptions{}), c10::IndexError);
  EXPECT_THROW(masked_cumsum(at::ones({2}, device()), at::ones({3}, device()), 0, ScanOptions{}),
               c10::Error);
  if (device().is_cuda()) {
    EXPECT_THROW(masked_cumsum(at::ones({2}, device()), at::ones({2}), 0, ScanOptions{}),
                 c10::Error);
    EXPECT_THROW(masked_cumsum(at::ones({2}), at::ones({2}, device()), 0, ScanOptions{}),
                 c10::Error);
  }
}

TEST_P(Scan, AccumulatesWiderThanItStores) {
  EXPECT_EQ(cumsum(at::ones({4096}, device()).to(c10::kHalf), 0, ScanOptions{})[-1].item<float>(),
            4096);
  if (device().is_cpu()) {
    EXPECT_EQ(cumsum(floats({1e8F, 1, -1e8F}, device()), 0, ScanOptions{})[-1].item<float>(), 1);
  }
}

TEST_P(Scan, MeetsTheErrorBoundWithTheSameBitsEveryTime) {
  const int threads = at::get_num_threads();
  for (const Shape& shape :
       {Shape{1, 200000, 1}, {1, 3000001, 1}, {1, 100000, 30}, {2, 5000, 300}, {300, 4000, 1}}) {
    const at::Tensor x = at::rand(shape, device());
    const at::Tensor mask = at::rand(shape, device()).lt(0.5);
    const at::Tensor first = masked_cumsum(x, mask, 1, {});
    EXPECT_LE(relative_error(first, exact(stock::masked_cumsum, x, mask, {})), 1e-6);
    for (int run = 0; run < 20; ++run) {
      at::set_num_threads(std::array{1, 2, 7}[run % 3]);
      ASSERT_TRUE(masked_cumsum(x, mask, 1, {}).equal(first));
    }
    at::set_num_threads(threads);
  }
}

/// Runs `test` if the GPU has the memory for it.
template <class Test>
void if_memory_allows(const Test& test) {
  try {
    test();
  } catch (const c10::OutOfMemoryError&) {
    GTEST_SKIP() << "not enough GPU memory";
  }
}

TEST_F(HugeScan, ReachesTheEndOfALineOfOverABillion) {
  if_memory_allows([] {
    constexpr int64_t kLength = (int64_t{1} << 30) + 1;
    const at::Tensor ones = at::ones({kLength}, at::device(c10::kCUDA).dtype(c10::kInt));
    EXPECT_TRUE(
        cumsum(ones, 0, {.dtype = c10::kInt}).equal(at::arange(1, kLength + 1, ones.options())));
    const at::Tensor x = at::rand({kLength}, c10::kCUDA);
    EXPECT_NEAR(cumsum(x, 0, ScanOptions{})[-1].item<double>() / x.sum(c10::kDouble).item<double>(),
                1, 1e-6);
  });
}

TEST_F(HugeScan, IndexesMoreThanFourBillionElements) {
  if_memory_allows([] {
    const auto options = at::device(c10::kCUDA).dtype(c10::kHalf);
    const at::Tensor x = at::ones({65537, 65536}, options).mul_(0.5);
    for (const int64_t dim : {0, 1}) {
      const at::Tensor sums = cumsum(x, dim, ScanOptions{});
      const at::Tensor line = at::arange(1, x.size(dim) + 1, c10::kCUDA).mul(0.5).to(c10::kHalf);
      EXPECT_TRUE(same(sums.amin(1 - dim), line));
      EXPECT_TRUE(same(sums.amax(1 - dim), line));
    }
  });
}

}  // namespace
}  // namespace hotops::ops::scan

#include "ops/scan/cpu/cumsum.h"

#include <limits>

#include "cpp_tests/ops/cpu/support.h"

namespace hotops::ops::scan::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuScan, ChooseSumStages, sum_stages);

namespace {

using enum Dtype;
using enum MaskPlace;
using Shape = std::array<int64_t, 3>;

// Shapes that threads divide in each way: lines, strips, segments of one line and of several.
constexpr Shape kThreadedShapes[] = {{1, 130001, 1}, {3, 40001, 1},  {1, 60001, 2}, {2, 20011, 3},
                                     {1, 4099, 33},  {1, 130, 1001}, {1, 9, 17001}, {1201, 33, 3},
                                     {61, 2049, 1},  {1, 1030, 2051}};

SumProblem shaped(const Shape& shape, unsigned direction = 0) {
  SumProblem problem;
  std::tie(problem.outer, problem.length, problem.inner) = std::tuple_cat(shape);
  problem.reverse = (direction & 1) != 0;
  problem.exclusive = (direction & 2) != 0;
  return problem;
}

/// Calls `f(index, first)` for each element in the order of the scan; `first` starts a line.
void in_scan_order(const SumProblem& p, const std::function<void(int64_t, bool)>& f) {
  for (int64_t line = 0; line < p.outer * p.inner; ++line) {
    for (int64_t step = 0; step < p.length; ++step) {
      const int64_t row = p.reverse ? p.length - 1 - step : step;
      f((line / p.inner * p.length + row) * p.inner + line % p.inner, step == 0);
    }
  }
}

std::string describe(const SumProblem& p) {
  const auto layout = [](const Operand& operand) {
    return ::testing::PrintToString(
        std::tuple(static_cast<int>(operand.dtype), operand.dims, operand.sizes, operand.strides));
  };
  return ::testing::PrintToString(std::tuple(p.outer, p.length, p.inner)) + " x " + layout(p.x()) +
         " mask " + layout(p.mask()) + " place " + std::to_string(static_cast<int>(p.mask_place)) +
         (p.drop_masked ? " drop" : "") + (p.reverse ? " reverse" : "") +
         (p.exclusive ? " exclusive" : "");
}

int64_t count_of(const SumProblem& p) { return p.outer * p.length * p.inner; }

Array scanned(const Build& build, SumProblem problem, const Array& x, const Array* mask = nullptr) {
  Array result(problem.result_dtype, count_of(problem));
  problem.x() = x.operand();
  if (mask != nullptr) problem.mask() = mask->operand();
  problem.results[0] = result.as();
  cumsum(problem, build.choose);
  return result;
}

std::vector<double> reference(const SumProblem& p, const Array& x, const Array& mask) {
  const auto masked = [&](double value, MaskPlace place, int64_t i) {
    if (p.mask_place != place) return value;
    return !p.drop_masked ? value * mask[i] : mask[i] == 0 ? 0 : value;
  };
  std::vector<double> result(count_of(p));
  double sum = 0;
  in_scan_order(p, [&](int64_t i, bool first) {
    const double before = first ? 0 : sum;
    sum = before + masked(x[i], kBeforeScan, i);
    result[i] = masked(p.exclusive ? before : sum, kAfterScan, i);
  });
  return result;
}

/// For inputs whose sums are exact in any order.
void expect_exact(const Build& build, SumProblem problem, const Array& x, const Array& mask) {
  problem.x() = x.operand();
  problem.mask() = mask.operand();
  const Array result = scanned(build, problem, x, &mask);
  const std::vector<double> expected = reference(problem, x, mask);
  for (int64_t i = 0; i < count_of(problem); ++i) {
    ASSERT_PRED2(same_value, result[i], rounded(expected[i], problem.result_dtype))
        << "at " << i << " of " << describe(problem);
  }
}

Array& fill_small(Array&& array, std::mt19937& random) {
  const Dtype dtype = array.operand().dtype;
  const int lowest = size_of(dtype) == 1 ? 0 : -3;
  std::uniform_int_distribution<int> small(lowest, dtype == kBool ? 1 : 3);
  return array.fill([&] { return small(random); });
}

void expect_exact_on_dense_floats(const Build& build, const Shape& shape, std::mt19937& random) {
  for (unsigned direction = 0; direction < 4; ++direction) {
    SumProblem problem = shaped(shape, direction);
    problem.mask_place = kBeforeScan;
    expect_exact(build, problem, fill_small({kFloat, count_of(problem)}, random),
                 fill_small({kBool, count_of(problem)}, random));
  }
}

TEST_P(CpuScan, IsRightAroundEveryVectorTileAndSegmentEdge) {
  std::mt19937 random(1);
  for (const int64_t inner : {1, 2, 3, 4, 5, 6, 7, 8, 9, 17}) {
    for (const int64_t length : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 513, 1023, 1024, 1025, 2050}) {
      expect_exact_on_dense_floats(GetParam(), {length < 20 ? 70 : 2, length, inner}, random);
    }
  }
  for (const int64_t inner : {255, 257, 1023, 1024, 1025, 8193}) {
    for (const int64_t length : {1, 5}) {
      expect_exact_on_dense_floats(GetParam(), {2, length, inner}, random);
    }
  }
}

TEST_P(CpuScan, IsRightForEveryDtypeMaskAndLayout) {
  constexpr std::pair<Dtype, Dtype> kDtypes[] = {
      {kHalf, kHalf},     {kBFloat16, kBFloat16}, {kFloat, kFloat},
      {kDouble, kDouble}, {kInt32, kInt32},       {kInt64, kInt64},
      {kBool, kInt64},    {kUint8, kInt64},       {kInt32, kInt64}};
  constexpr Shape kShapes[] = {{1, 1, 1},  {60, 6, 1},  {4, 1200, 1}, {2, 1080, 2},
                               {6, 10, 6}, {1, 96, 70}, {2, 3, 1100}, {1, 40000, 1}};
  const ThreadCount threads(2);
  std::mt19937 random(2);
  for (const auto& [x_dtype, result_dtype] : kDtypes) {
    for (const Dtype mask_dtype : {kBool, kUint8, x_dtype}) {
      for (const MaskPlace place : {kNone, kBeforeScan, kAfterScan}) {
        if (place == kAfterScan && x_dtype < kHalf) continue;
        for (const Shape& shape : kShapes) {
          SumProblem problem = shaped(shape, random());
          problem.result_dtype = result_dtype;
          problem.mask_place = place;
          problem.drop_masked = random() % 2 == 0;
          const auto input = [&](Dtype dtype) -> Array {
            return fill_small(Array::with_random_layout(dtype, count_of(problem), random), random);
          };
          const Array x = input(x_dtype);
          expect_exact(GetParam(), problem, x, input(mask_dtype));
        }
      }
    }
  }
}

TEST_P(CpuScan, IsExactAndHasTheSameBitsOnAnyNumberOfThreads) {
  std::mt19937 random(3);
  std::uniform_real_distribution<double> uniform;
  unsigned direction = 0;
  for (const Shape& shape : kThreadedShapes) {
    SumProblem problem = shaped(shape, direction++);
    problem.result_dtype = kDouble;  // Shows any change in the order of additions.
    SCOPED_TRACE(describe(problem));
    const Array x = Array(kDouble, count_of(problem)).fill([&] { return uniform(random); });
    const ThreadCount one(1);
    const Array alone = scanned(GetParam(), problem, x);
    const std::vector<double> expected = reference(problem, x, x);
    for (int64_t i = 0; i < count_of(problem); ++i) {
      ASSERT_NEAR(alone[i], expected[i], 1e-13 * expected[i]);
    }
    for (const int count : {2, 3, 7}) {
      const ThreadCount threads(count);
      EXPECT_TRUE(scanned(GetParam(), problem, x).same_bits(alone)) << count << " threads";

      Array in_place = x;
      problem.x() = in_place.operand();
      problem.results[0] = in_place.as();
      cumsum(problem, GetParam().choose);
      EXPECT_TRUE(in_place.same_bits(alone)) << count << " threads, in place";
    }
  }
}

TEST_P(CpuScan, SpreadsNanAndInfinityOnlyAlongTheirLine) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  std::mt19937 random(4);
  const auto sometimes_special = [&] {
    constexpr double kSpecial[] = {NAN, kInf, -kInf, -0.0};
    return random() % 16 == 0 ? kSpecial[random() % 4] : static_cast<double>(random() % 2);
  };
  for (const Dtype dtype : kFloatingDtypes) {
    for (unsigned options = 0; options < 32; ++options) {
      for (const int64_t inner : {1, 2, 3}) {
        SumProblem problem = shaped({20, 11, inner}, options);
        problem.result_dtype = dtype;
        problem.drop_masked = (options & 4) != 0;
        problem.mask_place = (options & 8) != 0 ? kAfterScan : kBeforeScan;
        const int64_t count = count_of(problem);
        const Array mask = (options & 16) != 0 ? fill_small({kBool, count}, random)
                                               : Array(dtype, count).fill(sometimes_special);
        expect_exact(GetParam(), problem, Array(dtype, count).fill(sometimes_special), mask);
      }
    }
  }
}

TEST_P(CpuScan, AccumulatesInDouble) {
  EXPECT_EQ(scanned(GetParam(), shaped({1, 3, 1}), Array(kFloat, {1e8, 1, -1e8}))[2], 1);

  SumProblem problem = shaped({1, 4096, 1});
  problem.result_dtype = kHalf;
  EXPECT_EQ(scanned(GetParam(), problem, Array(kHalf, std::vector(4096, 1.0)))[4095], 4096);
}

TEST_P(CpuScan, DoesNotRoundAWeightedHalf) {
  std::mt19937 random(5);
  const auto eight_bits = [&] { return static_cast<double>(128 + random() % 128) / 128; };
  for (const Dtype dtype : {kHalf, kBFloat16}) {
    for (const MaskPlace place : {kBeforeScan, kAfterScan}) {
      SumProblem problem = shaped({40, 50, 1});
      problem.result_dtype = dtype;
      problem.mask_place = place;
      const Array mask = Array(dtype, 2000).fill(eight_bits);
      expect_exact(GetParam(), problem, Array(dtype, 2000).fill(eight_bits), mask);
      expect_exact(GetParam(), problem, Array(dtype, {50, 40}, {40, 1}).fill(eight_bits), mask);
    }
  }
}

TEST_P(CpuScan, RoundsEverySixteenBitNumberAndMidpointAsTorchDoes) {
  for (const Dtype dtype : {kHalf, kBFloat16}) {
    Array numbers(dtype, 1 << 16);
    std::iota(numbers.as<uint16_t>(), numbers.as<uint16_t>() + (1 << 16), 0);
    SumProblem problem = shaped({1 << 16, 1, 1});
    problem.result_dtype = dtype;
    problem.mask_place = kAfterScan;
    for (const double factor : {1.0, 0.5, 1.5, 0.3}) {
      expect_exact(GetParam(), problem, numbers, Array(dtype, std::vector(1 << 16, factor)));
    }
  }
}

TEST_P(CpuScan, WrapsIntegersAsTheirOwnTypeDoes) {
  constexpr double kMax = std::numeric_limits<int32_t>::max();
  SumProblem problem = shaped({1, 2, 1});
  problem.result_dtype = kInt32;
  EXPECT_EQ(scanned(GetParam(), problem, Array(kInt32, {kMax, 1.0}))[1], -kMax - 1);

  problem.result_dtype = kInt64;
  EXPECT_EQ(scanned(GetParam(), problem, Array(kInt32, {kMax, 1.0}))[1], kMax + 1);
  EXPECT_EQ(scanned(GetParam(), problem, Array(kInt64, {0x1p62, 1.0})).as<int64_t>()[1],
            (int64_t{1} << 62) + 1);
  EXPECT_EQ(scanned(GetParam(), problem, Array(kBool, {2.0, 255.0}))[1], 2);

  problem.mask_place = kBeforeScan;
  const Array bytes(kUint8, {200.0, 16.0});
  EXPECT_EQ(scanned(GetParam(), problem, bytes, &bytes)[1], 200 * 200 % 256);
}

}  // namespace
}  // namespace hotops::ops::scan::cpu

// Each kind of scan on each build of the CPU's loops, against a plain loop in double.
#include "ops/scan/cpu/kinds.h"

#include <array>
#include <tuple>

#include "cpp_tests/ops/cpu/support.h"

namespace hotops::ops::scan::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuScanKinds, ChooseStages, stages_for);

namespace {

constexpr Kind kKinds[] = {Kind::kRecurrence,   Kind::kRecurrenceGradients, Kind::kGateGradient,
                           Kind::kTermGradient, Kind::kSegmentedSum,        Kind::kProduct,
                           Kind::kLogSum,       Kind::kLogSumGradient};

/// A random problem of one kind, with its operands.
class Case {
 public:
  Case(Kind kind, const std::array<int64_t, 3>& shape, Dtype dtype, std::mt19937& random,
       bool strided = false)
      : kind_(kind), count_(shape[0] * shape[1] * shape[2]), initial_(dtype, shape[0] * shape[2]) {
    std::tie(problem_.outer, problem_.length, problem_.inner) = std::tuple_cat(shape);
    problem_.result_dtype = dtype;
    problem_.reverse = random() % 2 == 0;
    problem_.exclusive = kind == Kind::kSegmentedSum ? random() % 2 == 0 : is_gradient_of_gates();
    // Mostly a little under 1, so that the far past still counts, and now and then over it.
    const auto number = [&]() -> double {
      if (!is_floating(dtype)) return static_cast<int>(random() % 3) - 1;
      const double near_one = 1 - static_cast<double>(random() % 1000) / 1e5;
      return random() % 50 == 0 ? 1.25 * near_one : near_one;
    };
    for (int k = 0; k < kMaxOperands; ++k) {
      const bool is_starts = kind == Kind::kSegmentedSum && k == 1;
      const Dtype own = is_starts ? Dtype::kBool : dtype;
      operands_.push_back(strided ? Array::with_random_layout(own, count_, random)
                                  : Array(own, count_));
      operands_[k].fill([&] { return is_starts ? random() % 9 == 0 : number(); });
    }
    initial_.fill(number);
  }

  std::array<Array, 2> run(ChooseStages* choose) const {
    std::array results{Array(problem_.result_dtype, count_), Array(problem_.result_dtype, count_)};
    Problem problem = problem_;
    for (int k = 0; k < kMaxOperands; ++k) problem.operands[k] = operands_[k].operand();
    problem.initial = initial_.operand();
    problem.results = {results[0].as(), results[1].as()};
    scan(kind_, problem, choose);
    return results;
  }

  void expect_right(const std::array<Array, 2>& results) const {
    constexpr double kTolerances[] = {0, 0, 0, 0, 0x1p-10, 0x1p-7, 0x1p-23, 1e-12};
    const double tolerance = kTolerances[static_cast<int>(problem_.result_dtype)];
    const int wanted = kind_ == Kind::kRecurrenceGradients ? 2 : 1;
    for (int64_t line = 0; line < problem_.outer * problem_.inner; ++line) {
      double state = kind_ == Kind::kRecurrence ? initial_[line] : kind_ == Kind::kProduct ? 1 : 0;
      for (int64_t step = 0; step < problem_.length; ++step) {
        const std::array<double, 2> expected = advance(state, line, step);
        for (int k = 0; k < wanted; ++k) {
          const double actual = results[k][index(line, step)];
          if (std::abs(actual - expected[k]) <= tolerance * (std::abs(expected[k]) + 1e-3))
            continue;
          FAIL() << actual << " for " << expected[k] << " at step " << step << " of line " << line
                 << ": " << *this;
        }
      }
    }
  }

  friend std::ostream& operator<<(std::ostream& out, const Case& c) {
    const Problem& p = c.problem_;
    return out << "kind, dtype, shape, reverse, exclusive: "
               << ::testing::PrintToString(std::tuple(static_cast<int>(c.kind_),
                                                      static_cast<int>(p.result_dtype), p.outer,
                                                      p.length, p.inner, p.reverse, p.exclusive));
  }

 private:
  bool is_gradient_of_gates() const {
    return kind_ >= Kind::kRecurrenceGradients && kind_ <= Kind::kTermGradient;
  }

  int64_t index(int64_t line, int64_t step) const {
    const int64_t row = problem_.reverse ? problem_.length - 1 - step : step;
    return (line / problem_.inner * problem_.length + row) * problem_.inner + line % problem_.inner;
  }

  std::array<double, 2> advance(double& state, int64_t line, int64_t step) const {
    const int64_t i = index(line, step);
    const double x = operands_[0][i];
    const double other = operands_[1][i];
    if (is_gradient_of_gates()) {
      const double of_b = x + state;
      const bool is_last = step + 1 == problem_.length;
      const double of_a = of_b * (is_last ? initial_[line] : operands_[2][index(line, step + 1)]);
      state = other * of_b;
      return {kind_ == Kind::kTermGradient ? of_b : of_a, of_b};
    }
    if (kind_ == Kind::kSegmentedSum) {
      const double before = other != 0 && !problem_.reverse ? 0 : state;
      state = other != 0 && problem_.reverse ? 0 : before + x;
      return {problem_.exclusive ? before : before + x};
    }
    if (kind_ == Kind::kLogSum) return {std::log(state += std::exp(x))};
    if (kind_ == Kind::kLogSumGradient) {
      return {(state += x * std::exp(-other)) * std::exp(operands_[2][i])};
    }
    return {state = kind_ == Kind::kProduct ? state * x : other * state + x};
  }

  Kind kind_;
  int64_t count_;
  Problem problem_;
  std::vector<Array> operands_;
  Array initial_;
};

TEST_P(CpuScanKinds, AreRightAroundEveryPackTileAndSegmentEdge) {
  std::mt19937 random(1);
  for (const Kind kind : kKinds) {
    for (const int64_t inner : {1, 2, 3, 9}) {
      for (const int64_t length : {1, 2, 3, 4, 5, 8, 9, 17, 511, 513, 1025}) {
        const Case one(kind, {length < 20 ? 131 : 2, length, inner}, Dtype::kDouble, random);
        one.expect_right(one.run(GetParam().choose));
      }
    }
    const Case wide(kind, {2, 5, 4099}, Dtype::kFloat, random);
    wide.expect_right(wide.run(GetParam().choose));
  }
}

TEST_P(CpuScanKinds, AreRightForEveryDtypeAndLayout) {
  using enum Dtype;
  constexpr std::array<int64_t, 3> kShapes[] = {{60, 6, 1}, {4, 120, 1}, {6, 10, 6}, {1, 36, 70}};
  std::mt19937 random(2);
  for (const Kind kind : kKinds) {
    for (const Dtype dtype : {kHalf, kBFloat16, kFloat, kDouble, kInt32, kInt64}) {
      if (!is_floating(dtype) && !takes_integers(kind)) continue;
      for (const auto& shape : kShapes) {
        const Case one(kind, shape, dtype, random, /*strided=*/true);
        one.expect_right(one.run(GetParam().choose));
      }
    }
  }
}

TEST_P(CpuScanKinds, HaveTheSameBitsOnAnyNumberOfThreads) {
  constexpr std::array<int64_t, 3> kShapes[] = {{1, 70001, 1}, {1, 70, 1100}, {7001, 11, 1}};
  std::mt19937 random(3);
  for (const Kind kind : kKinds) {
    for (const auto& shape : kShapes) {
      const Case one(kind, shape, Dtype::kDouble, random);
      const ThreadCount single(1);
      const std::array<Array, 2> alone = one.run(GetParam().choose);
      for (const int count : {2, 3}) {
        const ThreadCount threads(count);
        const std::array<Array, 2> shared = one.run(GetParam().choose);
        EXPECT_TRUE(shared[0].same_bits(alone[0]) && shared[1].same_bits(alone[1]))
            << count << " threads, " << one;
      }
    }
  }
}

}  // namespace
}  // namespace hotops::ops::scan::cpu

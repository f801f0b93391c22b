#include "ops/matmul/matmul.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <bit>
#include <span>

#include "cpp_tests/ops/support.h"
#include "ops/common/device.h"
#include "ops/matmul/hopper.h"
#include "ops/matmul/route.h"
#include "ops/matmul/stock.h"

namespace hotops::testing {
namespace {

using ops::Activation;

constexpr std::array kActivations{Activation::kNone, Activation::kSwish, Activation::kRelu,
                                  Activation::kGelu, Activation::kGeluTanh};
const c10::Device kGpu(c10::kCUDA, 0);

HOTOPS_DEVICE_SUITE(Products);

class OnHopper : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (!ops::gpu_of(kGpu).has_hopper_kernels) GTEST_SKIP() << "no Hopper GPU, or no code for one";
  }
};

at::Tensor exact_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {},
                         Activation activation = Activation::kNone) {
  return ops::matmul::stock::matmul(
      a.to(c10::kDouble), b.to(c10::kDouble),
      bias.defined() ? std::optional(bias.to(c10::kDouble)) : std::nullopt, activation);
}

at::Tensor on_hopper(const at::Tensor& a, const at::Tensor& b,
                     const std::optional<at::Tensor>& bias = {},
                     Activation activation = Activation::kNone) {
  return by_routes({ops::matmul::routes::kHopper},
                   [&] { return ops::matmul::matmul(a, b, bias, activation); });
}

struct Outcome {
  at::Tensor c;
  int64_t refused;  ///< Patches, in all slices.
};

Outcome run(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Activation activation,
            const ops::matmul::cuda::MatmulPlan& plan) {
  const at::Tensor scratch = a.new_full({plan.scratch_bytes / 4}, -1, c10::kInt);
  Outcome outcome{ops::matmul::run_on_hopper(a, b, bias, activation, plan, scratch.data_ptr()), 0};
  const at::Tensor flags = scratch.slice(0, plan.flags_offset / 4, plan.alarm_offset / 4).cpu();
  for (const int32_t word : std::span(flags.const_data_ptr<int32_t>(), flags.numel()))
    outcome.refused += std::popcount(static_cast<uint32_t>(word));
  return outcome;
}

/// Calls `check` with the outcome of every kind of plan, whatever the route would choose.
template <class Check>
void for_each_plan(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                   Activation activation, const Check& check) {
  const ops::matmul::MatmulProblem problem{.m = a.size(0),
                                           .n = b.size(1),
                                           .k = a.size(1),
                                           .a = ops::matmul::view_of(a),
                                           .b = ops::matmul::view_of(b)};
  for (const bool transposed : {false, true}) {
    for (const int tile : {ops::matmul::cuda::kWideTile, ops::matmul::cuda::kNarrowTile}) {
      for (const int slices : {1, 3}) {
        auto plan =
            ops::matmul::cuda::lay_out(problem, ops::gpu_of(kGpu), transposed, tile, slices);
        for (const int patches_per_tile : {0, 1000}) {
          SCOPED_TRACE(c10::str(a.sizes(), a.strides(), " @ ", b.sizes(), b.strides(),
                                " transposed ", transposed, " tile ", tile, " slices ", slices,
                                " patches per tile ", patches_per_tile));
          plan.patches_per_tile = patches_per_tile;
          const Outcome outcome = run(a, b, bias, activation, plan);
          check(outcome.c, outcome.refused);
          if (outcome.refused == 0) break;
        }
      }
    }
  }
}

/// A check that the result is `exact` to the bit.
auto gives(const at::Tensor& exact) {
  return [rounded = exact.to(c10::kFloat)](const at::Tensor& c, int64_t) {
    EXPECT_TRUE(same(c, rounded));
  };
}

/// Leaves the product as it was, but makes most elements of both operands faint.
std::pair<at::Tensor, at::Tensor> graded(const at::Tensor& a, const at::Tensor& b,
                                         double step = 0x1p20) {
  const at::Tensor grades = a.new_full({a.size(1)}, step);
  grades.slice(0, 0, {}, 2).reciprocal_();
  return {a * grades, b / grades.unsqueeze(1)};
}

/// The same values by rows, by columns, misaligned, and with gaps.
at::Tensor in_layout(const at::Tensor& matrix, int layout) {
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  const auto poisoned = [&](int64_t r, int64_t c) { return matrix.new_full({r, c}, kNan); };
  const std::array views{poisoned(rows, columns / 4 * 4 + 4).slice(1, 0, columns),
                         poisoned(columns, rows / 4 * 4 + 4).slice(1, 0, rows).t(),
                         poisoned(rows, columns + 1).slice(1, 1),
                         poisoned(rows, 2 * columns).slice(1, 0, 2 * columns, 2)};
  return views[layout].copy_(matrix);
}

TEST_F(OnHopper, EveryPlanIsExactOnWholeNumbersInEveryShapeAndLayout) {
  for (const auto& [m, k, n] : {std::array{1, 1, 1},
                                {256, 64, 192},
                                {1, 300, 50},
                                {50, 300, 1},
                                {131, 257, 195},
                                {520, 1000, 390},
                                {70, 20000, 50},
                                {4500, 130, 1100}}) {
    // Twelve bits in a, so that the lo plane matters, and sums that FP32 holds exactly.
    const at::Tensor a = at::randint(-4095, 4096, {m, k}, at::device(kGpu).dtype(c10::kFloat));
    const at::Tensor b = at::randint(-3, 4, {k, n}, a.options());
    const at::Tensor bias = at::randint(-9, 10, {2 * n + 1}, a.options()).slice(0, 1, 2 * n + 1, 2);
    const auto check = gives(exact_product(a, b, bias));
    for (const auto& [left, right] : {std::pair(a, b), graded(a, b)}) {
      for (int layouts = 0; layouts < 16; ++layouts) {
        for_each_plan(in_layout(left, layouts / 4), in_layout(right, layouts % 4), bias,
                      Activation::kNone, check);
        if (HasFailure()) return;
      }
    }
  }
}

TEST_F(OnHopper, EveryPlanFusesEveryActivationWithinTheBound) {
  const at::Tensor a = at::randn({700, 900}, kGpu) / 15;
  const at::Tensor b = at::randn({900, 500}, kGpu);
  const auto [faint_a, faint_b] = graded(a, b);
  for (const at::Tensor& bias : {at::Tensor(), at::randn({500}, kGpu), at::randn({}, kGpu)}) {
    for (const Activation activation : kActivations) {
      const at::Tensor exact = exact_product(a, b, bias, activation);
      const auto check = [&](const at::Tensor& c, int64_t) {
        EXPECT_LE(relative_error(c, exact), 1e-6);
      };
      for_each_plan(a, b, bias, activation, check);
      for_each_plan(faint_a, faint_b, bias, activation, check);
    }
  }
}

TEST_F(OnHopper, FusedActivationsAreRightOverTheWholeRange) {
  const at::Tensor x =
      at::cat({at::linspace(-120, 120, 20000, kGpu), at::linspace(-7, 7, 20000, kGpu),
               floats({-kInf, -3e38F, -1e20F, 1e-30F, 1e20F, 1e38F, kInf, kNan}, kGpu)});
  const at::Tensor a = at::zeros({1, 8}, kGpu);
  const at::Tensor b = at::zeros({8, x.numel()}, kGpu);
  for (const Activation activation : kActivations) {
    const at::Tensor exact = exact_product(a, b, x, activation);
    // An exponential turns its argument's rounding into an error that grows with the argument.
    // Stock's GELUs add 1 to a number near -1, so theirs is in proportion to x.
    const at::Tensor bound = activation == Activation::kSwish
                                 ? exact.abs() * (4 + x.neg().clamp(0, 120)) * 0x1p-23 + 1e-35
                                 : x.abs().clamp_max(1e30) * 0x1p-22;
    for_each_plan(a, b, x, activation, [&](const at::Tensor& c, int64_t) {
      const at::Tensor right =
          (c - exact).abs().le(bound) | c.eq(exact) | (c.isnan() & exact.isnan());
      EXPECT_TRUE(right.all().item<bool>()) << x.masked_select(right.logical_not()).slice(0, 0, 5);
    });
  }
}

TEST_F(OnHopper, FaintElementsAreRepairedWhereverTheyMatter) {
  // One element of a row, or of a column, dwarfs the rest and meets only zeros.
  for (const bool in_a : {true, false}) {
    for (const double dwarf : {0x1p18, 0x1p24, 0x1p30, 0x1p60}) {
      const at::Tensor a = at::randn({300, 400}, kGpu);
      const at::Tensor b = at::randn({400, 300}, kGpu);
      const at::Tensor bias = at::randn({300}, kGpu);
      (in_a ? a[177][200] : b[200][177]).fill_(dwarf);
      (in_a ? b[200] : a.t()[200]).zero_();
      const at::Tensor exact = exact_product(a, b, bias, Activation::kRelu);
      const at::Tensor bound = exact_product(a.abs(), b.abs(), bias.abs()) * 0x1p-16;
      for_each_plan(a, b, bias, Activation::kRelu, [&](const at::Tensor& c, int64_t) {
        EXPECT_TRUE((c - exact).abs().le(bound).all().item<bool>());
      });
    }
  }
}

TEST_F(OnHopper, KeepsTheBoundAtEveryRangeAndSparsity) {
  for (const auto& [m, k, n] : {std::array{600, 70, 500}, {333, 2500, 401}, {140, 16384, 200}}) {
    for (const int octaves : {6, 10, 12, 16, 24, 45}) {
      for (const double density : {1.0, 0.1, 0.01}) {
        SCOPED_TRACE(c10::str("octaves ", octaves, " density ", density));
        const auto draw = [&](int64_t rows, int64_t columns) {
          const auto random = [&] { return at::randn({rows, columns}, kGpu); };
          return random().sign() * random().uniform_(-octaves, octaves).exp2() *
                 random().bernoulli_(density);
        };
        const at::Tensor a = draw(m, k);
        const at::Tensor b = draw(k, n);
        const at::Tensor exact = exact_product(a, b);
        const at::Tensor bound = exact_product(a.abs(), b.abs()) * 0x1p-16;
        for_each_plan(a, b, {}, Activation::kNone, [&](const at::Tensor& c, int64_t) {
          EXPECT_TRUE((c - exact).abs().le(bound).all().item<bool>());
        });
      }
    }
  }
}

TEST_F(OnHopper, OrdinaryDataNeedsNoRepair) {
  const at::Tensor a = at::randn({4096, 512}, kGpu);
  const at::Tensor b = at::randn({512, 2048}, kGpu);
  a.slice(1, 0, 1).mul_(0x1p-30);  // Every row and column has a faint element.
  b.slice(0, 1, 2).mul_(0x1p-30);
  a[5].zero_();  // Results that are zero prove nothing about |a| @ |b|, and need not.
  b.select(1, 5).zero_();
  a[77][300].fill_(kNan);  // NaN spreads by itself.
  for_each_plan(a, b, {}, Activation::kNone,
                [&](const at::Tensor&, int64_t refused) { EXPECT_LE(refused, 1); });
}

TEST_F(OnHopper, ScatteredRepairsAreAllDone) {
  // More tiles than a block looks at in one go, with more patches than there are blocks.
  const at::Tensor a = at::randint(1, 4096, {9000, 200}, at::device(kGpu).dtype(c10::kFloat));
  const at::Tensor b = at::randint(1, 4, {200, 1500}, a.options());
  a.select(1, 100).zero_();
  b[100].zero_();
  a.select(1, 100).slice(0, 0, {}, 211).fill_(0x1p60);
  a.select(1, 100).slice(0, 4000, 4300).fill_(0x1p60);
  const auto check = gives(exact_product(a, b));
  for_each_plan(a, b, {}, Activation::kNone, [&](const at::Tensor& c, int64_t refused) {
    EXPECT_GT(refused, 10000);
    check(c, refused);
  });
}

TEST_F(OnHopper, RepairedTilesKeepTheBoundOverLongSums) {
  // After a leading 1, each 32 steps add just under half an ulp, which a plain sum would lose.
  const at::Tensor a = at::full({130, 8192}, 0.999 * 0x1p-29, kGpu);
  a.slice(1, 0, 32).zero_();
  a.select(1, 0).fill_(1 + 0x1p-23);
  const at::Tensor b = a.new_ones({8192, 200});
  const at::Tensor exact = exact_product(a, b);
  const auto [faint_a, faint_b] = graded(a, b);
  for_each_plan(faint_a, faint_b, {}, Activation::kNone, [&](const at::Tensor& c, int64_t refused) {
    EXPECT_GT(refused, 0);
    EXPECT_LE((c - exact).abs().max().item<double>(), 0.3 * 0x1p-16);
  });
}

TEST_F(OnHopper, InfinityAndNanSpreadAsInStockAndNoFurther) {
  const at::Tensor a = at::randint(1, 4, {300, 200}, at::device(kGpu).dtype(c10::kFloat));
  const at::Tensor b = at::randint(-2, 3, {200, 260}, a.options());
  a[0][0].fill_(kInf);
  a[1][70].fill_(-kInf);
  a[150][199].fill_(kNan);
  a[200][5].fill_(kInf);
  a[200][6].fill_(kNan);
  a[299][1].fill_(kInf);
  a[299][190].fill_(-kInf);
  b[70][259].fill_(-kInf);
  b[3][100].fill_(kNan);
  b[0][7].fill_(0x1p-149);
  for_each_plan(a, b, {}, Activation::kNone, gives(exact_product(a, b)));
}

TEST_F(OnHopper, LargeSumsOverflowNoSoonerThanStocks) {
  const at::Tensor a = at::randint(1, 4, {140, 4096}, at::device(kGpu).dtype(c10::kFloat));
  const at::Tensor b = at::randint(1, 4, {4096, 200}, a.options());
  for (const double large : {0x1p36, 0x1p90, 0x1p100, 0x1p112}) {
    const auto check = gives(exact_product(a * large, b));
    for_each_plan(a * large, b, {}, Activation::kNone, check);
    const auto [faint_a, faint_b] = graded(a * large, b, 0x1p13);
    for_each_plan(faint_a, faint_b, {}, Activation::kNone, check);
  }
}

TEST_F(OnHopper, KeepsEveryBitOfExtremeValues) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const auto& [x, y] : {std::array{2049.25F, 1.0F},
                             {kLargest, 0.5F},
                             {0.5F, -kLargest},
                             {kLargest, 4.0F},
                             {0x1.8p-140F, 0x1p100F},
                             {0x1p100F, 0x1p-149F},
                             {0x1p-70F, 0x1.8p-70F}}) {
    const at::Tensor a = at::zeros({260, 200}, kGpu);
    const at::Tensor b = at::zeros({200, 260}, kGpu);
    a[3][77].fill_(x);
    b[77][5].fill_(y);
    SCOPED_TRACE(c10::str(x, " * ", y));
    for_each_plan(a, b, {}, Activation::kNone, gives(exact_product(a, b)));
  }
}

TEST_F(OnHopper, ServesBatchesBiasesAndLinear) {
  const at::Tensor a = at::randn({4, 1024, 1024}, kGpu);
  const at::Tensor b = at::randn({1024, 768}, kGpu);
  for (const at::Tensor& rows : {a, a.transpose(0, 1), a.slice(1, 1), a.transpose(1, 2)}) {
    const at::Tensor c = on_hopper(rows, b);
    EXPECT_LE(relative_error(c, exact_product(rows, b)), 1e-6);
    EXPECT_EQ(c.strides(), rows.matmul(b).strides());
  }
  for (const at::Tensor& bias : {at::randn({1, 1, 768}, kGpu), at::randn({1024, 1}, kGpu),
                                 at::randn({2, 1, 1, 768}, kGpu)}) {
    EXPECT_LE(relative_error(on_hopper(a, b, bias, Activation::kGelu),
                             exact_product(a, b, bias, Activation::kGelu)),
              1e-6);
  }
  EXPECT_THROW(ops::matmul::linear(a, b.t(), at::randn({1, 1, 768}, kGpu), Activation::kNone),
               c10::Error);
  const at::Tensor x = a.flatten(0, 1);
  for (const at::Tensor& bias : {at::randn({768}, kGpu), at::randn({4096, 768}, kGpu)}) {
    const at::Tensor y = by_routes({ops::matmul::routes::kHopper}, [&] {
      return ops::matmul::linear(x, b.t().contiguous(), bias, Activation::kNone);
    });
    EXPECT_LE(relative_error(y, exact_product(x, b, bias)), 1e-6);
  }
}

TEST_F(OnHopper, GivesTheSameBitsEveryTimeAndSeesChangedWeights) {
  const at::Tensor a = at::randn({2048, 16384}, kGpu);
  const at::Tensor b = at::randn({16384, 768}, kGpu);
  const at::Tensor first = on_hopper(a, b);
  for (int run = 0; run < 20; ++run) ASSERT_TRUE(on_hopper(a, b).equal(first));
  EXPECT_TRUE(on_hopper(a, b.mul_(2)).equal(first * 2));
}

TEST_F(OnHopper, IndexesMoreThanFourBillionResults) {
  const at::Tensor a = at::randn({66000, 128}, kGpu);
  const at::Tensor b = at::randn({128, 65600}, kGpu);
  try {
    EXPECT_LE(relative_error(on_hopper(a, b).slice(0, -300), exact_product(a.slice(0, -300), b)),
              1e-6);
  } catch (const c10::OutOfMemoryError&) {
    GTEST_SKIP() << "not enough GPU memory";
  }
}

TEST_F(OnHopper, AllowingTf32GivesStockTf32) {
  const at::Tensor a = at::randn({2048, 2048}, kGpu);
  at::globalContext().setFloat32MatmulPrecision("high");
  EXPECT_TRUE(same(by_routes({ops::matmul::routes::kStock},
                             [&] { return ops::matmul::matmul(a, a, {}, Activation::kNone); }),
                   a.matmul(a)));
  at::globalContext().setFloat32MatmulPrecision("highest");
}

TEST_P(Products, SmallOnesAreStocks) {
  const at::Tensor a = at::randn({3, 17, 33}, device());
  const at::Tensor b = at::randn({33, 9}, device());
  const at::Tensor bias = at::randn({9}, device());
  EXPECT_TRUE(same(by_routes({ops::matmul::routes::kStock},
                             [&] { return ops::matmul::matmul(a, b, bias, Activation::kNone); }),
                   a.matmul(b) + bias));
  for (const Activation activation : kActivations) {
    EXPECT_LE(relative_error(ops::matmul::linear(a, b.t(), bias, activation),
                             exact_product(a, b, bias, activation)),
              1e-6);
  }
}

TEST_P(Products, AnEmptyOneIsItsBias) {
  const at::Tensor c = ops::matmul::matmul(at::zeros({2, 0}, device()), at::zeros({0, 2}, device()),
                                           floats({1, 2}, device()), Activation::kNone);
  EXPECT_TRUE(same(c, floats({1, 2, 1, 2}, device()).view({2, 2})));
}

TEST_P(Products, BadArgumentsRaise) {
  const at::Tensor a = at::zeros({2048, 2048}, device());
  EXPECT_THROW(ops::matmul::matmul(a, a.slice(0, 1), {}, Activation::kNone), c10::Error);
  EXPECT_THROW(ops::matmul::matmul(a, a.to(c10::kDouble), {}, Activation::kNone), c10::Error);
  EXPECT_THROW(ops::matmul::linear(a, a, at::zeros({3}, device()), Activation::kNone), c10::Error);
  EXPECT_THROW(ops::parse_activation("tanh"), c10::ValueError);
  if (device().is_cuda()) {
    EXPECT_THROW(ops::matmul::matmul(a, a.cpu(), {}, Activation::kNone), c10::Error);
  }
}

}  // namespace
}  // namespace hotops::testing

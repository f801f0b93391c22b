// The engine with an operation that has two fields and is not commutative: h = a * h + b. Where a
// is 0 the sum starts anew, so this is a segmented scan too.
#define HOTOPS_ISA recurrence
#define HOTOPS_VECTOR_BYTES 64

#include "ops/scan/cpu/engine.h"

#include "cpp_tests/ops/cpu/support.h"
#include "ops/scan/cpu/sweep.h"

namespace hotops::ops::scan::cpu::recurrence {
namespace {

struct Affine {
  struct Value {
    uint64_t a;
    uint64_t b;
  };
  using Pack = Vec<uint64_t>;

  static Pack identity() { return Pack{1, 0, 1, 0, 1, 0, 1, 0}; }
  static Pack combine(Pack earlier, Pack later) {
    const Pack a = __builtin_shufflevector(later, later, 0, 0, 2, 2, 4, 4, 6, 6);
    return a * earlier + later * (1 - identity());
  }
};

ScanStages affine_stages(const ScanProblem& problem) {
  ScanStages stages = combining_stages<Affine>(problem);
  stages.load = [](const void* b, const void* a, int64_t count, void* values) {
    for (int64_t i = 0; i < count; ++i) {
      static_cast<Affine::Value*>(values)[i] = {static_cast<const uint64_t*>(a)[i],
                                                static_cast<const uint64_t*>(b)[i]};
    }
  };
  stages.store = [](const void* values, const void*, int64_t count, void* result) {
    for (int64_t i = 0; i < count; ++i) {
      static_cast<uint64_t*>(result)[i] = static_cast<const Affine::Value*>(values)[i].b;
    }
  };
  return stages;
}

TEST(CpuScanEngine, RunsALinearRecurrence) {
  constexpr int64_t kCount = 60000;
  const ThreadCount threads(3);
  std::mt19937 random(1);
  // Odd factors never lose a bit, so each result depends on all steps since the last 0.
  const auto odd_or_rarely_zero = [&] { return random() % 20000 == 0 ? 0 : random() % 50 * 2 + 1; };
  Array a = Array(Dtype::kInt64, kCount).fill(odd_or_rarely_zero);
  Array b = Array(Dtype::kInt64, kCount).fill(odd_or_rarely_zero);
  for (const int64_t outer : {1, 1000}) {
    for (const int64_t inner : {1, 2, 5}) {
      for (int direction = 0; direction < 4; ++direction) {
        Array h(Dtype::kInt64, kCount);
        const ScanProblem problem{.outer = outer,
                                  .length = kCount / outer / inner,
                                  .inner = inner,
                                  .x = b.operand(),
                                  .mask = a.operand(),
                                  .result = h.as(),
                                  .result_dtype = Dtype::kInt64,
                                  .mask_place = MaskPlace::kBeforeScan,
                                  .reverse = direction % 2 == 1,
                                  .exclusive = direction / 2 == 1};
        run_scan(problem, affine_stages(problem));

        Array expected(Dtype::kInt64, kCount);
        uint64_t state = 0;
        in_scan_order(problem, [&](int64_t i, bool first) {
          const uint64_t before = first ? 0 : state;
          state = a.as<uint64_t>()[i] * before + b.as<uint64_t>()[i];
          expected.as<uint64_t>()[i] = problem.exclusive ? before : state;
        });
        EXPECT_TRUE(h.same_bits(expected)) << describe(problem);
      }
    }
  }
}

}  // namespace
}  // namespace hotops::ops::scan::cpu::recurrence

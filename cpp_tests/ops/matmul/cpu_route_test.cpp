// The choice is plain arithmetic, so it is tested here for every kind of CPU.
#include "ops/matmul/cpu_route.h"

#include <gtest/gtest.h>

#include "ops/common/reasons.h"

namespace hotops::ops::matmul::on_cpu {
namespace {

TEST(CpuProductRoute, AFasterKernelTakesAllButThinAndSmallProducts) {
  const auto verdict = [](int64_t m, int64_t k, int64_t n) {
    return why_stock(Call{m, n, k, Fused::kNothing, Kernel::kFaster});
  };
  EXPECT_STREQ(verdict(2048, 768, 3072), nullptr);
  EXPECT_STREQ(verdict(128, 3072, 768), nullptr);
  EXPECT_STREQ(verdict(int64_t{1} << 40, 64, int64_t{1} << 40), nullptr);
  EXPECT_STREQ(verdict(16, 768, 8192), reasons::kSize);
  EXPECT_STREQ(verdict(8192, 768, 16), reasons::kSize);
  EXPECT_STREQ(verdict(2048, 16, 2048), reasons::kSize);
  EXPECT_STREQ(verdict(128, 4096, 128), reasons::kSize);
  EXPECT_STREQ(verdict(512, 1 << 21, 512), reasons::kSize);
}

TEST(CpuProductRoute, AKernelAsFastNeedsAnEpilogueOnALargeResultAndAShortK) {
  const auto verdict = [](int64_t m, int64_t k, int64_t n, Fused fused = Fused::kExponential) {
    return why_stock(Call{m, n, k, fused, Kernel::kAsFast});
  };
  EXPECT_STREQ(verdict(2048, 768, 3072), nullptr);
  EXPECT_STREQ(verdict(2048, 768, 3072, Fused::kNothing), reasons::kSize);
  EXPECT_STREQ(verdict(2048, 768, 3072, Fused::kCheapStep), reasons::kSize);
  EXPECT_STREQ(verdict(4096, 1024, 3072, Fused::kCheapStep), nullptr);
  EXPECT_STREQ(verdict(4096, 1024, 3072, Fused::kNothing), reasons::kSize);
  EXPECT_STREQ(verdict(4096, 2048, 3072), reasons::kSize);
  EXPECT_STREQ(verdict(2048, 3072, 768), reasons::kSize);
  EXPECT_STREQ(verdict(2048, 20, 3072), reasons::kSize);
  EXPECT_STREQ(verdict(512, 768, 768), reasons::kSize);
  EXPECT_STREQ(verdict(32, 768, 1 << 16), reasons::kSize);
  Call transposed{2048, 3072, 768, Fused::kExponential, Kernel::kAsFast};
  transposed.has_dense_rows = false;
  EXPECT_STREQ(why_stock(transposed), reasons::kSize);
}

TEST(CpuProductRoute, AKernelThatPacksFasterAlsoTakesFewRowsOfALargeWeight) {
  const auto verdict = [](int64_t m, int64_t k, int64_t n, bool has_dense_columns = true) {
    Call call{m, n, k, Fused::kNothing, Kernel::kFasterOnFewRows};
    call.has_dense_columns = has_dense_columns;
    return why_stock(call);
  };
  EXPECT_STREQ(verdict(4, 768, 3072), nullptr);
  EXPECT_STREQ(verdict(128, 3072, 768), nullptr);
  EXPECT_STREQ(verdict(32, 768, 3072, false), nullptr);
  EXPECT_STREQ(verdict(4, 768, 3072, false), reasons::kSize);
  EXPECT_STREQ(verdict(1, 768, 3072), reasons::kSize);
  EXPECT_STREQ(verdict(128, 512, 512), reasons::kSize);
  EXPECT_STREQ(verdict(512, 768, 3072), reasons::kSize);
  EXPECT_STREQ(verdict(64, 384, 384), reasons::kSize);
  EXPECT_STREQ(why_stock(Call{2048, 3072, 768, Fused::kExponential, Kernel::kFasterOnFewRows}),
               nullptr);
}

TEST(CpuProductRoute, TheSettingOverrulesSizesAndTheKindOfCpu) {
  EXPECT_STREQ(why_stock(Call{1, 1, 1, Fused::kNothing, Kernel::kSlower, Switch::kAlways}),
               nullptr);
  EXPECT_STREQ(
      why_stock(Call{2048, 3072, 768, Fused::kExponential, Kernel::kFaster, Switch::kNever}),
      reasons::kSwitch);
  EXPECT_STREQ(why_stock(Call{2048, 3072, 768, Fused::kExponential, Kernel::kSlower}),
               reasons::kDevice);
}

}  // namespace
}  // namespace hotops::ops::matmul::on_cpu

#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"

namespace hotops::testing {
namespace {

const RandomChains kSwishChains("swish", {{{"X.sigmoid()", "X.sigmoid()", "V.sigmoid()",
                                            "(1.702 * X).sigmoid()", "(X * f).sigmoid()",
                                            "(C * X).sigmoid()", "(X * C).sigmoid()",
                                            "(k * 3 * X).sigmoid()"},
                                           {"X * P", "P * X", "P * V"},
                                           {"P * V", "P + V", "P"}}});

TEST(SwishPass, RewritesEitherOrderAndAnyFloatBeta) {
  expect_rewrites({
      {"return x * torch.sigmoid(x)", "swish"},
      {"return x.sigmoid() * x", "swish"},
      {"return x * torch.sigmoid(1.702 * x)", "swish"},
      {"return torch.sigmoid(x * -2.0) * x", "swish"},
      {"return x * torch.sigmoid(f * x)", "swish"},
      {"return x * torch.sigmoid((f + 2) * x)", "swish"},
  });
}

// In int8, 2 * 100 is -56.
TEST(SwishPass, LeavesAnIntegerBetaAlone) {
  expect_rewrites({
      {"return x * torch.sigmoid(2 * x)", ""},
      {"return x * torch.sigmoid(x * (k + 2))", ""},
  });
}

TEST(SwishPass, LeavesAnExtremeBetaAlone) {
  for (const char* beta : {"1e5", "1e10", "-1e16", "1e17", "1e300", "1e999"}) {
    expect_rewrites({{c10::str("return x * torch.sigmoid(", beta, " * x)"), ""}});
  }
}

TEST(SwishPass, LeavesNearMissesAlone) {
  expect_rewrites({
      {"return torch.sigmoid(x) * y", ""},
      {"return x * torch.sigmoid(1.702 * y)", ""},
      {"return x * torch.sigmoid(x * x)", ""},
      {"return x * torch.sigmoid(self.b[0] * x)", ""},
      {"return x * torch.sigmoid(x + 1.702)", ""},
      {"return x.mul_(torch.sigmoid(x))", ""},
      {"s = torch.sigmoid(x)\nreturn x * s, s", ""},
      {"z = 2.0 * x\nreturn x * torch.sigmoid(z), z", ""},
  });
}

TEST(SwishPass, LeavesALoneSiluAlone) {
  expect_rewrites({{"return torch.silu(x)", ""}, {"return torch.silu_(x + y)", ""}});
}

}  // namespace
}  // namespace hotops::testing

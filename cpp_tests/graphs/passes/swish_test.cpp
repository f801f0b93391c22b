#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"

namespace hotops::testing {
namespace {

TEST(SwishPass, RewritesEitherOrderAndAnyScalarBeta) {
  expect_rewrites({
      {"return x * torch.sigmoid(x)", "swish"},
      {"return x.sigmoid() * x", "swish"},
      {"return x * torch.sigmoid(1.702 * x)", "swish"},
      {"return torch.sigmoid(x * -2) * x", "swish"},
      {"return x * torch.sigmoid(f * x)", "swish"},
      {"return x * torch.sigmoid((k + 2) * x)", "swish"},
  });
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

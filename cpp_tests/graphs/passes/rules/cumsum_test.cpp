#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"

namespace hotops::testing {
namespace {

const RandomChains kCumsumChains(
    "cumsum", {{{"X * m", "m * X", "X * V", "X.masked_fill(m, 0)", "X.masked_fill(~m, 0)",
                 "X.masked_fill(m, C)", "torch.where(m, X, 0.0)", "torch.where(m == 0, 0, X)"},
                {"P.cumsum(0)", "P.cumsum(k)"}},
               {{"X * m", "X"},
                {"P.flip([1])", "P.flip([1])", "P.flip([0])"},
                {"P.cumsum(1)"},
                {"P.flip([1])"}}});

TEST(CumsumPass, KeepsDimAndDtype) {
  expect_rewrites({
      {"return torch.cumsum(x, 0)", "cumsum"},
      {"return x.cumsum(k, dtype=y.dtype)", "cumsum"},
      {"return x.cumsum(-1, dtype=4)", "cumsum"},
      {"return m.cumsum(1)", "cumsum"},
      {"return x.cumsum_(1)", ""},
  });
}

TEST(CumsumPass, FusesAMaskThatMultiplies) {
  expect_rewrites({
      {"return torch.cumsum(x * m, 1)", "masked_cumsum"},
      {"return torch.cumsum(m * x, 0)", "masked_cumsum"},
      {"return torch.cumsum(x[0] * y, 0)", "masked_cumsum"},
      {"return torch.cumsum((x / m) * m, 1)", "masked_cumsum"},
      {"return torch.cumsum(x * 2, 1)", "cumsum"},
      {"p = x * m\nreturn p.cumsum(1), p", "cumsum"},
  });
}

// x / m is infinite wherever the mask drops it, so a multiplication would give NaN.
TEST(CumsumPass, DropsWhatWhereAndMaskedFillDrop) {
  const std::string dropping = "masked_cumsum+drop_masked";
  expect_rewrites({
      {"return torch.where(m, x / m, 0).cumsum(1)", dropping},
      {"return torch.where(~m, 0.0, x / m).cumsum(1)", dropping},
      {"return torch.where(m, x, 0.0).cumsum(1)", dropping},
      {"return torch.where(m, m, 0).cumsum(1)", dropping},
      {"return torch.where(m, x, torch.zeros_like(x)).cumsum(1)", dropping},
      {"return torch.where(m, x[0], 0).cumsum(0)", dropping},
      {"return (x / m).masked_fill(~m, 0).cumsum(1)", dropping},
      {"return x.masked_fill(m, 0.0).cumsum(1)", dropping},
      {"return x.masked_fill(y * m == 0, 0).cumsum(1)", dropping},
      {"return x.masked_fill(torch.logical_not(y * m), 0).cumsum(1)", dropping},
      {"return x.masked_fill(m == 1, 0).cumsum(1)", dropping},
      {"return x.masked_fill(m, 1).cumsum(1)", "cumsum"},
      {"return x.masked_fill_(m, 0).cumsum(1)", "cumsum"},
      {"return torch.where(m, x, y).cumsum(1)", "cumsum"},
      {"return torch.where(m, x, torch.zeros_like(x, dtype=7)).cumsum(1)", "cumsum"},
  });
}

TEST(CumsumPass, TurnsFlipsOfTheScannedDimIntoReverse) {
  expect_rewrites({
      {"return x.flip([1]).cumsum(1).flip([1])", "cumsum+reverse"},
      {"return x.flip([k]).cumsum(k).flip([k])", "cumsum+reverse"},
      {"return (x * m).flip([-1]).cumsum(-1).flip([-1])", "masked_cumsum+reverse"},
      {"return x.flip([0]).cumsum(1).flip([1])", "cumsum"},
      {"return x.flip([1]).cumsum(1).flip([0])", "cumsum"},
      {"return x.flip([0]).cumsum(1).flip([0])", "cumsum"},
      {"return x.flip([1, 0]).cumsum(1).flip([1])", "cumsum"},
      {"return x.flip([1]).cumsum(1)", "cumsum"},
      {"d = [1]\nd.append(0)\nreturn x.flip(d).cumsum(1).flip([1])", "cumsum"},
      {"return x.flip([1]).flip([1]).cumsum(1).flip([1]).flip([1])", "cumsum+reverse"},
  });
}

}  // namespace
}  // namespace hotops::testing

#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"

namespace hotops::testing {
namespace {

const RandomChains kSwigluChains(
    "swiglu",
    {{{"X + V", "X", "X.t()"}, {"torch.silu(P)", "torch.silu_(P)"}, {"P * V", "V * P", "P * P"}},
     {{"torch.linear(X, self.w, self.b)", "self.project(X)", "torch.addmm(self.b, X, V)"},
      {"torch.silu(P)", "torch.silu_(P)"},
      {"P * torch.linear(X, V)", "self.project(X) * P", "P * self.project(V)"}}});

TEST(SwigluPass, RewritesEverySpellingOfTheGate) {
  expect_rewrites({
      {"return torch.silu(x) * y", "swiglu"},
      {"return y * torch.silu(x)", "swiglu"},
      {"return x * torch.sigmoid(x) * y", "swiglu"},
      {"return torch.silu(x) * x", "swiglu"},
      {"return torch.silu(x) * self.b", "swiglu"},
      {"return torch.silu_(x + y) * y", "swiglu"},
      {"gate, up = x.chunk(2, -1)\nreturn torch.silu(gate) * up", "swiglu"},
      {"return torch.silu(torch.linear(x, self.w)) * torch.linear(y, self.w)",
       "linear linear swiglu"},
  });
}

TEST(SwigluPass, TakesInTwoLinearsOfOneInput) {
  const std::string gate = "g = torch.linear(x, self.w, self.b)\n";
  expect_rewrites({
      {gate + "return torch.silu(g) * torch.linear(x, y)", "gated_linear"},
      {gate + "return torch.linear(x, y, self.b) * torch.silu_(g)", "gated_linear"},
      {gate + "return g * g.sigmoid() * torch.addmm(y, x, y)", "gated_linear"},
      {gate + "return torch.silu(g) * torch.linear(x, y[:1])", "gated_linear"},
      {gate + "return torch.silu(g) * torch.linear(x, y).relu()", "linear+bias linear+relu swiglu"},
      {gate + "return torch.silu(g) * torch.linear(x, y), g", "linears swiglu"},
      {gate + "x.add_(1)\nreturn torch.silu(g) * torch.linear(x, y)", "linear+bias linear swiglu"},
  });
}

TEST(SwigluPass, LeavesNearMissesAlone) {
  expect_rewrites({
      {"return torch.silu(x) * 2.0", ""},
      {"return x * torch.sigmoid(1.702 * x) * y", "swish"},
      {"s = torch.silu(x)\nreturn s * y, s", ""},
      {"s = torch.silu(x)\nreturn s * s", ""},
  });
}

TEST(SwigluPass, KeepsTheStridesThatAViewNeeds) {
  expect_rewrites({
      {"return (y * torch.silu(x.t())).view([-1])", ""},
      {"return (y * torch.silu(x.t()) + 1).tanh().view([-1])", ""},
      {"z = y\nif k > 0:\n  z = y * torch.silu(x.t())\nreturn z.view([-1])", ""},
      {"return (torch.silu(x) * y.t()).view([-1])", "swiglu"},
      {"return torch.linear(y * torch.silu(x.t()), self.w).view([-1])", "swiglu linear"},
  });
}

TEST(SwigluPass, KeepsAnInPlaceSiluWhoseWriteCanBeSeen) {
  expect_rewrites({
      {"return torch.silu_(x) * y", ""},
      {"return torch.silu_(x.t()) * y", ""},
      {"return torch.silu_(torch.dropout(x, 0.5, False)) * y", ""},
      {"g = x + y\nreturn torch.silu_(g) * y, g", ""},
      {"g = x + y\nreturn torch.silu_(g) * g", ""},
      {"g = x + y\nfor i in range(3):\n  y = torch.silu_(g) * y\nreturn y", ""},
  });
}

}  // namespace
}  // namespace hotops::testing

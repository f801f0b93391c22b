// Rewrites with more than one result, by a pass and an operator that exist only here.
#include <ATen/ops/layer_norm.h>
#include <gtest/gtest.h>
#include <torch/library.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"
#include "graphs/passes/engine/plan.h"

namespace hotops::testing::results {
namespace {

using namespace graphs::passes;

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  library.def(
      "add_norm(Tensor x, Tensor residual, int[] shape, Tensor? weight) -> (Tensor, Tensor)",
      [](const at::Tensor& x, const at::Tensor& residual, at::IntArrayRef shape,
         const std::optional<at::Tensor>& weight) {
        const at::Tensor sum = x.add(residual);
        return std::tuple(at::layer_norm(sum, shape, weight), sum);
      });
}

const Pass kAddNorm = {
    .name = "add_norm",
    .order = 0,
    .rules = {
        {"norm of a sum",
         op(aten::layer_norm, {kept(plus(tensor("x"), tensor("residual"))), named("shape", any()),
                               named("weight", any()), none(), number(1e-5), any()}),
         [](const Match& match) {
           return match.graph().insert(
               ours("add_norm"), {match["x"], match["residual"], match["shape"], match["weight"]});
         }}}};

Passes with_add_norm() {
  Passes passes = all_passes();
  std::erase_if(passes, [](const Pass* pass) { return pass->name == "norm"; });
  passes.insert(passes.begin(), &kAddNorm);
  return passes;
}

/// `s` is a sum and `n` its norm, with code before, between and after the two.
RewriteCase around(const std::string& before, const std::string& between, const std::string& after,
                   const std::string& calls) {
  return {
      c10::str(before, "\ns = x + y\n", between, "\nn = torch.layer_norm(s, [4], self.b)\n", after),
      calls};
}

TEST(SeveralResults, TheSumMayBeUsedAfterTheNormOrNotAtAll) {
  expect_rewrites(
      {
          around("", "", "return n", "add_norm"),
          around("", "", "return n, s", "add_norm"),
          around("", "", "return torch.relu(n @ self.w) + s", "add_norm matmul+relu"),
          around("", "", "s.mul_(2)\nreturn n, s", "add_norm"),
          around("", "", "if k > 0:\n  n = n - s\nreturn n", "add_norm"),
          around("", "", "t = s + n\nreturn torch.layer_norm(t, [4]), t", "add_norm add_norm"),
      },
      with_add_norm());
}

TEST(SeveralResults, TheNormMovesUpToAnEarlierUseOfTheSum) {
  expect_rewrites(
      {
          around("", "t = s.tanh()", "return n, t", "add_norm"),
          around("", "t = s[0]\nu = t - s", "return n, u, s", "add_norm"),
          around("", "t = s.tanh()\nx.zero_()\nt.add_(1)", "return n, t", ""),  // x may be self.b.
          around("x = x.clone()", "t = s.tanh()\nx.zero_()\nt.add_(1)", "return n, t, x",
                 "add_norm"),
          around("", "t = torch.layer_norm(s, [4, 4])", "return n, t", "add_norm"),
          {"s = x + y\nt = s.tanh()\nreturn torch.layer_norm(s, [k + 3]), t", ""},
          {"d = k + 3\ns = x + y\nt = s.tanh()\nreturn torch.layer_norm(s, [d]), t", "add_norm"},
      },
      with_add_norm());
}

TEST(SeveralResults, NothingMovesAcrossWhatItDependsOn) {
  expect_rewrites(
      {
          around("", "s.mul_(s)", "return n, s", ""),
          around("", "s[0, 0].add_(1)", "return n", ""),
          around("", "x.add_(1)", "return n, s", ""),
          around("", "t = s.tanh()\nself.b.detach().add_(1)", "return n, t", ""),
          around("", "if k > 0:\n  y = s.tanh()", "return n, y", ""),
          {"s = x + y\nreturn torch.layer_norm(s, [4], s[0])", ""},
          {"s = x + y\nreturn torch.layer_norm(s, [4, 4], s)", ""},
          {"d = [4]\ns = x + y\nt = s.tanh()\nd.append(4)\nreturn torch.layer_norm(s, d), t", ""},
          {"s = x + y\nif k > 0:\n  y = torch.layer_norm(s, [4])\nreturn y, s", ""},
      },
      with_add_norm());
}

// No list in the engine names add_norm.
TEST(SeveralResults, OurSchemasTellThatTheResultsAreNew) {
  const std::string call = "n, s = hotops.add_norm(x, y, [4], None)\n";
  expect_rewrites({
      {call + "return torch.silu_(n) * s", "add_norm swiglu"},
      {call + "g = x.sigmoid()\nn.add_(1)\nreturn x * g, n", "add_norm swish"},
  });
}

TEST(SeveralResults, HoldInRandomPrograms) {
  const Chain block = {
      {"X + V", "X + V", "X @ self.w + X"},
      {"P", "P", "P if k > 5 else P", "(P, V)[0]"},
      {"torch.layer_norm(P, [4], self.b)", "torch.layer_norm(P, [4], V[0])",
       "P.tanh() - torch.layer_norm(P, [4], self.b)", "P[0].mul_(2) - torch.layer_norm(P, [4])"},
      {"P", "P * V", "torch.silu(P) * V"}};
  check_random_programs({block}, with_add_norm(), {&kAddNorm}, at::kCPU);
}

}  // namespace
}  // namespace hotops::testing::results

#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

const RandomChains kLinearChains(
    "linear",
    {{{"X @ V", "X.mm(self.w)", "torch.linear(X, self.w)", "self.project(X)",
       "torch.addmm(self.b, X, V)", "torch.addmm(V, X, self.w, beta=2)"},
      {"P + self.b", "V + P", "P.add_(V)", "P.reshape([4, 4])", "P.view([4, 4])", "P",
       "torch.dropout(P, 0.5, False)", "torch.dropout(P, 1.0, k > 0)",
       "torch.dropout_(P, 0.5, k < 0)"},
      {"P.relu()", "P.relu_()", "torch.gelu(P)", "torch.gelu(P, approximate='tanh')",
       "torch.silu_(P)", "P * P.sigmoid()", "P * 0.5 * (1.0 + torch.erf(P / 1.4142135623730951))"}},
     {{"torch.bmm(X[None], V[None])[0]",
       "torch.baddbmm(V, X[None], self.w[None], beta=k, alpha=2)[0]",
       "torch.tensordot(X, self.w, [0], [1])", "torch.einsum('ij,kj->ki', [X, V])"}},
     {{"torch.linear(X, self.w) + self.b", "torch.linear(X, self.w)", "self.project(X)",
       "torch.addmm(self.b, X, V)"},
      {"P", "P.t()", "P.view([4, 4])", "P.mul_(2)"},
      {"P - self.project(X)", "P - torch.linear(X, P)", "torch.linear(X, V).t() - P"},
      {"P - torch.linear(X, V, self.b)", "P", "self.project(X).tanh() - P"}}});

TEST(LinearPass, RewritesEveryProduct) {
  expect_rewrites({
      {"return torch.linear(x, self.w)", "linear"},
      {"return torch.linear(x, self.w, self.b)", "linear+bias"},
      {"return x @ y", "matmul"},
      {"return x[0] @ y[0]", "matmul"},
      {"return torch.mm(x, y)", "matmul"},
      {"return torch.addmm(self.b, x, self.w)", "linear+bias"},
      {"return torch.addmm(y, x, y)", "linear+bias"},
      {"return torch.addmm(y, x, y, beta=2)", ""},
      {"return torch.addmm(y, x, y, alpha=k)", ""},
      {"return torch.mm(x, y, out=torch.empty_like(x))", ""},
  });
}

TEST(LinearPass, LeavesBatchedProductsAndContractionsToComposites) {
  expect_rewrites({
      {"return torch.bmm(x[None], y[None])", "bmm"},
      {"return torch.baddbmm(self.b, x[None], y[None], beta=0.5, alpha=k)", "bmm+bias"},
      {"return torch.tensordot(x, y, [0], [-1])", "tensordot"},
      {"return torch.einsum('ij,kj->ki', [x, y])", "einsum"},
      {"return torch.einsum('...j, jk', [x, y])", "einsum"},
      {"return torch.einsum('ij,ij->ij', [x, y])", ""},
      {"return torch.einsum('ij,kl->ik', [x, y])", ""},
      {"return torch.einsum('ij,jk,kl->il', [x, y, x])", ""},
  });
}

TEST(LinearPass, FoldsInABias) {
  expect_rewrites({
      {"return x @ y + self.b", "matmul+bias"},
      {"return self.b + x @ y", "matmul+bias"},
      {"return x[0] @ y + y.double()", "matmul+bias"},
      {"return (self.b + x @ y).view([-1])", "matmul+bias"},
      {"return y + x @ y", "matmul+bias"},
      {"return (y.t() + x @ y).t().view([-1])", "matmul"},
      {"return x @ y + x + y", "matmul+bias"},
      {"return torch.linear(x, self.w) + self.b", "matmul+bias"},
      {"return torch.add(x @ y, y, alpha=2)", "matmul"},
      {"return (x @ y).add_(y.double())", "matmul"},
      {"return torch.relu(x @ y) + y", "matmul+relu"},
      {"p = x @ y\nreturn p + p", "matmul"},
  });
}

TEST(LinearPass, FoldsInAResidual) {
  const std::string product = "p = torch.linear(x, self.w, self.b)\n";
  expect_rewrites({
      {product + "return p + y", "linear_add+bias"},
      {product + "return (y.t() + p).t().view([-1])", "linear_add+bias+residual_first"},
      {product + "return p + y.double()[None]", "linear_add+bias"},
      {product + "return torch.dropout(p.view([2, 2, 4]), 0.5, False) + y[:2]",
       "linear_add+bias+product_shape"},
      {product + "return torch.dropout(p, 0.5, k < 0) + y", "linear+bias"},
      {product + "return p + y, p", "linear+bias"},
      {product + "return p + 1", "linear+bias"},
      {product + "return torch.add(p, y, alpha=2)", "linear+bias"},
      {product + "return p.relu() + y", "linear+bias+relu"},
  });
}

TEST(LinearPass, JoinsLinearsOfOneInput) {
  const auto around = [](const std::string& between, const std::string& calls) {
    return RewriteCase{
        "x = x.clone()\nq = torch.linear(x, self.w, self.b).view([2, 2, 4]).transpose(0, 1)\n" +
            between + "\nreturn q, torch.linear(x, self.w[:2]), torch.linear(x, y).t()",
        calls};
  };
  const std::string first = "q = torch.linear(x, self.w, self.b)\n";
  expect_rewrites({
      {first + "return q.t(), torch.linear(x, y).t(), torch.addmm(self.b, x, self.w)", "linears"},
      {first + "q.mul_(2)\nreturn q, torch.linear(x, y)", "linears"},
      {first + "r = q.t()\ny.mul_(2)\nreturn r, torch.linear(x, y)", "linear+bias linear"},
      {first + "return q, torch.linear(x, q)", "linear+bias linear"},
      {first + "return q, torch.linear(y, self.w)", "linear+bias linear"},
      {first + "return q.relu(), torch.linear(x, y)", "linear+bias+relu linear"},
      {first + "if k > 0:\n  y = torch.linear(x, y)\nreturn q, y", "linear+bias linear"},
      // A weight that is computed after the first result's use cannot come before it.
      around("", "linear+bias linears"),
      around("x.add_(1)", "linear+bias linears"),
  });
}

TEST(LinearPass, JoinsNoLinearsThatACallTakesForASwiglu) {
  Module model = model_with(
      "def activate(self, x):\n  return torch.silu(x)\n" +
      forward_source("return self.activate(torch.linear(x, y)) * torch.linear(x, self.w)"));
  graphs::optimize(model);
  EXPECT_EQ(hotops_calls(model), "gated_linear");
}

TEST(LinearPass, FoldsInAnActivation) {
  expect_rewrites({
      {"return torch.relu(x @ y + self.b)", "matmul+bias+relu"},
      {"return torch.silu(torch.linear(x, self.w, self.b))", "linear+bias+swish"},
      {"p = x @ y\nreturn p * torch.sigmoid(p)", "matmul+swish"},
      {"return torch.gelu(x @ y)", "matmul+gelu"},
      {"return torch.gelu((x @ y).view([2, 8]), approximate='tanh')", "matmul+gelu_tanh"},
      {"return torch.silu_((x @ y).reshape([-1]))", "matmul+swish"},
      {"p = x @ y\np.relu_()\nreturn p, p + 1", "matmul+relu"},
      {"return torch.gelu(torch.relu(x @ y))", "matmul+relu"},
      {"p = x @ y\nreturn p * torch.sigmoid(1.702 * p)", "matmul swish"},
      {"p = x @ y\nreturn torch.relu(p), p", "matmul"},
      {"p = x @ y\nq = p + 1\nreturn p.relu_(), q", "matmul"},
      {"p = x @ y\nq = p.t()\nreturn p.relu_(), q", "matmul"},
      {"p = x @ y\nreturn p.view([-1]).relu_(), p", "matmul"},
  });
}

TEST(LinearPass, FoldsInAWrittenOutGeluAfterARealWeight) {
  const std::string real = "p = torch.addmm(self.b, x, self.w).view([2, 2, 4])\n";
  const auto tanh_form = [](const std::string& cubic) {
    return "return 0.5 * p * (1.0 + torch.tanh(0.7978845608 * (p + " + cubic +
           " * torch.pow(p, 3.0))))";
  };
  expect_rewrites({
      {real + tanh_form("0.044715"), "linear+bias+gelu_tanh"},
      {real + "return p * 0.5 * (1.0 + torch.erf(p / 1.4142135623730951))", "linear+bias+gelu_erf"},
      {real + "return p * (0.5 * (torch.erf(p * 0.7071067811865476) + 1))", "linear+bias+gelu_erf"},
      {real + tanh_form("0.0447"), "linear+bias"},
      {real + tanh_form("0.044715") + ", p", "linear+bias"},
      {real + "return p * 0.5 * (1.0 + torch.erf(p / 1.414))", "linear+bias"},
      {"p = x @ y\n" + tanh_form("0.044715"), "matmul"},
      {"p = x @ self.w + self.b\n" + tanh_form("0.044715"), "matmul+bias+gelu_tanh"},
      {"p = x @ self.w + y * 1j\n" + tanh_form("0.044715"), "matmul+bias"},
  });
}

TEST(LinearPass, ANewTensorDoesNotBecomeAView) {
  expect_rewrites({
      {"return torch.gelu((x @ x).view([-1])).detach_()", "matmul+gelu"},
      {"return torch.relu((x @ x).reshape([2, 8])).detach_()", "matmul+relu"},
  });
  const auto rewritten = [](const std::string& use) {
    Module model = model_with(forward_source("h = torch.gelu((x @ y).view([2, 8]))\n" + use));
    graphs::optimize(model);
    return model;
  };
  EXPECT_FALSE(rewritten("return h").forward(forward_inputs(at::kFloat)).toTensor().is_view());
  // That takes a copy, which is spared where nothing could tell.
  const auto graph = rewritten("return h.view([4, 4]) @ y").get_method("forward").graph();
  EXPECT_EQ(graph->toString().find("aten::clone"), std::string::npos) << *graph;
}

}  // namespace
}  // namespace hotops::testing

#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"
#include "hotops/optimize.h"

namespace hotops::testing::norms {
namespace {

// To TorchScript, 4 is int64, 6 is float32, 7 is float64 and 15 is bfloat16.
const RandomChains kNormChains(
    "norm",
    {{{"X", "X.t()", "self.project(X)", "torch.linear(X, V).view([4, 4])"},
      {"P + V", "V + P", "V.t() + P", "P + self.b", "torch.dropout(P, 1.0, k < 0) + X"},
      {"P", "P", "P.to(7)", "P.contiguous()", "P.reshape([4, 4])", "torch.dropout(P, 0.5, False)"},
      {"torch.layer_norm(P, [4], self.b)", "torch.layer_norm(P, [4], V[0], self.b) + P",
       "torch.rms_norm(P, [4], self.b, 0.1)", "P.tanh() - torch.rms_norm(P, [4, 4], None, 0.1)",
       "self.project(torch.rms_norm(P, [4], None, 0.1))"}},
     {{"X", "X + V", "X.to(7)", "(X.t() + V).to(7)"},
      {"P * (P.pow(2).mean([-1], True) + 0.1).rsqrt()", "P / ((P * P).mean([-1], True) + f).sqrt()",
       "(P.square().mean([-1], True) + 0.1).rsqrt() * P",
       "P * (P.to(7).pow(2.0).mean([-1], True) + 0.1).rsqrt()"},
      {"P", "P.to(7)", "P.type_as(X)", "P.to(X.dtype)"},
      {"self.b * P", "P * self.b", "P * V[0]", "V * P"}}});

/// `n` is `x` over the root of its mean square, with code before and after.
RewriteCase rms(const std::string& before, const std::string& x, const std::string& after,
                const std::string& calls) {
  return {
      c10::str(before, "\nn = ", x, " * (", x, ".pow(2).mean([-1], True) + 1e-6).rsqrt()\n", after),
      calls};
}

TEST(NormPass, RewritesStocksNorms) {
  expect_rewrites({
      {"return torch.layer_norm(x, [4])", "layer_norm"},
      {"return torch.layer_norm(x.t(), [4, 4], y, self.w, f)", "layer_norm+bias"},
      {"return torch.rms_norm(x, [4])", "rms_norm"},
      {"return torch.rms_norm(x, [k + 3], self.b, f)", "rms_norm"},
      {"x = x.clone()\nn = torch.rms_norm(x, [4], self.b)\nreturn x.add_(n)", ""},
  });
}

TEST(NormPass, RewritesEverySpellingOfAnRmsNorm) {
  const std::string cast = "c = x.to(6)";
  expect_rewrites({
      rms("", "x", "return n", "stepwise_rms_norm(rsqrt)"),
      rms("", "x", "return n * self.b", "stepwise_rms_norm(rsqrt mul)"),
      rms("d = x.dtype\n" + cast, "c", "return self.b * n.to(d)",
          "stepwise_rms_norm(to:float32 rsqrt restore rmul)"),
      rms(cast, "c", "return (n * (1.0 + self.b)).type_as(x)",
          "stepwise_rms_norm(to:float32 rsqrt mul restore)"),
      rms(cast, "c", "return self.b * n.to(15), c", "stepwise_rms_norm(rsqrt to:bfloat16 rmul)"),
      rms("c = x.to(7)", "c", "return y * n * self.b", "stepwise_rms_norm(to:float64 rsqrt rmul)"),
      {"return x * (x.to(6).pow(2).mean([-1], True) + f).rsqrt()",
       "stepwise_rms_norm(rsqrt:float32)"},
      {"return x / ((x * x).mean([-1], True) + 1).sqrt()", "stepwise_rms_norm(sqrt)"},
      {"return (x.square().mean([-1], True) + f).pow(-0.5) * x", "stepwise_rms_norm(rsqrt)"},
      {"return x * (x.pow(2.0).mean([-1], True) + f).rsqrt()", "stepwise_rms_norm(rsqrt)"},
  });
}

TEST(NormPass, LeavesNearMissesOfAnRmsNormAlone) {
  expect_rewrites({
      {"return y * (x.pow(2).mean([-1], True) + f).rsqrt()", ""},
      {"return x * (x.pow(4).mean([-1], True) + f).rsqrt()", ""},
      {"return x * (x.pow(2).mean([0], True) + f).rsqrt()", ""},
      {"return x * (x.pow(2).mean([-1], False) + f).rsqrt()", ""},
      {"return x * (x.pow(2).sum([-1], True) + f).rsqrt()", ""},
      {"return x * (x.pow(2).mean([-1], True) + y.abs()).rsqrt()", ""},
      {"return x / (x.pow(2).mean([-1], True).sqrt() + f)", ""},
      {"r = (x.pow(2).mean([-1], True) + f).rsqrt()\nreturn x * r, r", ""},
      {"r = (x.pow(2).mean([-1], True) + f).rsqrt()\nx.add_(1)\nreturn x * r", ""},
      {"t = x.view([2, 2, 4]).transpose(0, 1)\nreturn ((t.pow(2).mean([-1], True) + f).rsqrt() * "
       "t).view([-1])",
       ""},
      rms("", "x", "return n.to(4), n * self.b", "stepwise_rms_norm(rsqrt)"),
      rms("", "x", "return n.type_as(y)", "stepwise_rms_norm(rsqrt)"),
      rms("", "x", "return n * n", "stepwise_rms_norm(rsqrt)"),
  });
}

TEST(NormPass, TakesInTheResidualAndStoresTheSumOnlyIfItIsUsed) {
  const auto norm_of = [](const std::string& sum, const std::string& rest, const char* options) {
    return RewriteCase{"s = " + sum + "\nreturn torch.layer_norm(s, [4], self.b)" + rest,
                       c10::str("residual_norm(layer_norm)", options)};
  };
  expect_rewrites({
      norm_of("x + y", "", ""),
      norm_of("x + y", ", s", "+keep_sum"),
      norm_of("y[0] + x.t()", ", s", "+keep_sum"),
      norm_of("torch.dropout(x + y, 0.5, False)", ", s", "+keep_sum"),
      norm_of("(x + y.double()).to(6)", ", s", "+sum_dtype+keep_sum"),
      norm_of("(x.t() + y).contiguous()", ", s.view([-1])", "+contiguous+keep_sum"),
      norm_of("(x + y).view([2, -1, 4])", ", s", "+sum_shape+keep_sum"),
      {"s = (x + y).view([2, 8])\nreturn torch.layer_norm(s, [8]), s",
       "residual_norm(layer_norm)+sum_shape+keep_sum"},
      {"s = x + y\nreturn torch.rms_norm(s, [4]), s", "residual_norm(rms_norm)+keep_sum"},
      rms("s = x + y\nc = s.to(6)", "c", "return self.b * n, s",
          "residual_norm(to:float32 rsqrt rmul)+keep_sum"),
      rms("c = (x + y).to(6)", "c", "return self.b * n.to(6), c",
          "residual_norm(rsqrt to:float32 rmul)+sum_dtype+keep_sum"),
      {"s = x + y\ns.mul_(2)\nreturn torch.layer_norm(s, [4])", "layer_norm"},
      {"s = x + y\nreturn torch.layer_norm(s.view([4, 4]), [4]), s", "layer_norm"},
      {"return torch.layer_norm(torch.add(x, y, alpha=2), [4])", "layer_norm"},
      {"return torch.layer_norm(x @ self.w + self.b, [4])", "matmul+bias layer_norm"},
  });
}

TEST(NormPass, TakesInTheLinearBeforeTheResidual) {
  const std::string product = "p = torch.linear(x, self.w, self.b)\n";
  const std::string fused = "residual_norm(layer_norm)+linear_weight";
  expect_rewrites({
      {product + "return torch.layer_norm(p + y, [4])", fused},
      {product + "s = y.t() + p\nreturn torch.layer_norm(s, [4]), s.t().view([-1])",
       fused + "+residual_first+keep_sum"},
      {product + "d = torch.dropout(p.view([2, 2, 4]), 0.5, False)\n" +
           "return torch.layer_norm(d + y.view([2, 2, 4]), [4])",
       fused + "+product_shape"},
      {product + "return torch.layer_norm(torch.dropout(p, 0.5, k < 0) + y, [4])",
       "linear+bias residual_norm(layer_norm) " + fused},
      {product + "return torch.layer_norm(p + y, [4]), p", "linear+bias residual_norm(layer_norm)"},
      {product + "return torch.layer_norm(p.relu() + y, [4])",
       "linear+bias+relu residual_norm(layer_norm)"},
  });
}

TEST(NormPass, MakesASumContiguousOnlyWhereNothingCanTell) {
  const auto stream = [](const std::string& rest, const std::string& calls) {
    return RewriteCase{"s = x.t() + y\nn = torch.layer_norm(s, [4])\n" + rest, calls};
  };
  const std::string free = "residual_norm(layer_norm)+contiguous+keep_sum";
  const std::string held = "residual_norm(layer_norm)+keep_sum";
  expect_rewrites({
      stream("return torch.layer_norm(s * n, [4]), s.size(0)", free + " layer_norm"),
      stream("return torch.layer_norm(s + n, [4])", free + " residual_norm(layer_norm)"),
      stream("return s * n", held),
      stream("return n, s.stride(0)", held),
      stream("return n, (s * n).t().view([-1]).sum()", held),
      stream("c = s.contiguous()\nc.zero_()\nreturn torch.layer_norm(s * n, [4])",
             held + " layer_norm"),
      rms("s = x.t() + y", "s", "return n", "residual_norm(rsqrt)"),
      rms("s = x.t() + y", "s", "return torch.linear(n, y)",
          "residual_norm(rsqrt)+contiguous linear"),
  });
}

TEST(NormPass, FusesAcrossLayersThatHandOverTuples) {
  std::string layers = "h = x.t()\n";
  std::string calls = "layer_norm";
  for (int i = 0; i < 80; ++i) {
    layers += "h, m = self.layer(h, m)\n";
    calls += " residual_norm(layer_norm)+linear_weight+residual_first";
    if (i < 79) calls += "+contiguous+keep_sum";
  }
  Module original = saved_and_loaded(model_with(
      "def layer(self, h, m):\n  return h + torch.linear(torch.layer_norm(h, [4]), self.w), m\n" +
      forward_source(layers + "return torch.layer_norm(h, [4])")));
  Module rewritten = saved_and_loaded(original);
  graphs::optimize(rewritten);
  rewritten = saved_and_loaded(rewritten);
  EXPECT_EQ(hotops_calls(rewritten), calls);
  EXPECT_TRUE(graphs::find_rewrites(rewritten).rewrites.empty());
  for (Module* model : {&original, &rewritten}) model->to(at::kDouble);
  expect_same(rewritten.forward(forward_inputs(at::kDouble)),
              original.forward(forward_inputs(at::kDouble)));
}

}  // namespace
}  // namespace hotops::testing::norms

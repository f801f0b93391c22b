#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

// A 4 x 4 value is four channels with no batch dim. The mean is made contiguous, since stock's
// backward pass reads a strided one from freed memory.
const RandomChains kConvChains(
    "conv", {{{"torch.conv1d(X, self.w.unsqueeze(2), self.b)", "torch.conv1d(X, V.unsqueeze(2))",
               "torch.conv_transpose1d(X, V.unsqueeze(2))",
               "torch.max_pool2d(X.unsqueeze(0), [3, 3], [1, 1], [1, 1])[0]"},
              {"mean, var = y[0].contiguous(), y[1].detach().exp()\n"
               "torch.batch_norm(P, self.b, None, mean, var, False, 0.1, 1.0, True)",
               "torch.batch_norm(P, None, None, self.b, self.b, self.training, 0.1, 9.0, True)",
               "P * V + V", "P"},
              {"P + V", "V + P", "P.add_(V)", "V.add_(P)", "P"},
              {"P.relu()", "P.relu_()", "torch.silu_(P)", "torch.hardtanh(P, 0, 6)",
               "torch.leaky_relu(P, 0.5)"}},
             {{"torch.conv2d(X.view([1, 4, 2, 2]), self.w.view([4, 4, 1, 1]))"},
              {"P", "P.relu_()", "P * P.mean([2, 3], True).sigmoid()"},
              {"P.flatten(1).view([4, 4])", "P.view([4, 4])", "P.mean([2, 3]) * V"}}});

const std::string kConv = "c = torch.conv1d(x, y.unsqueeze(2))\n";
const std::string kStatistics = "mean, var = y[0].float(), y[1].float().exp()\n";

std::string normed(const std::string& training) {
  return "n = torch.batch_norm(c, None, self.b, mean, var, " + training + ", 0.1, 1.0, True)\n";
}

TEST(ConvPass, FreesTheLayoutOnlyWhereNothingCanTell) {
  const std::string start = "c = torch.conv2d(x[None, None], y[:, None, None])\n";
  const std::string pooled = start + "p = torch.adaptive_avg_pool2d(c, [1, 1])\n";
  const std::string twice = start + "d = torch.conv2d(c, y[:, :, None, None])\n";
  const std::string free = "conv_block+any_layout", fixed = "conv_block";
  expect_rewrites({
      {start + "return c.mean([2, 3])", free},
      {start + "return (c * c.mean([2, 3], True).sigmoid()).mean(1)", free},
      {start + "return (c.sigmoid() if k > 0 else c * c.size(0)).mean(1)", free},
      {start + "return torch.dropout(c, 0.5, False).mean(1)", free},
      {pooled + "return p.flatten(1)", free},
      {pooled + "return p.view(p.size(0), -1)", free},
      {twice + "return d.mean(1)", free + " conv_block"},

      {start + "return c", fixed},
      {start + "return c.mean(1), c.sigmoid()", fixed},
      {start + "return c.mean(1), c.stride(1)", fixed},
      {start + "return c.view(1, -1)", fixed},
      {start + "return c.flatten(1)", fixed},
      {start + "return torch.dropout(c, 0.5, k < 0).mean(1)", fixed},
      {start + "o = x.new_empty([0])\ntorch.add(c, c, out=o)\nreturn o", fixed},
      {pooled + "return p", fixed},
      {pooled + "return p.view(1, -1, 1, 1)", fixed},
      {twice + "return d.mean(1), c", "conv_block conv_block"},
  });
}

TEST(ConvPass, TakesInTheStepsInTheirOrder) {
  expect_rewrites({
      {kConv + "return c", "conv_block"},
      {"return torch.conv_transpose1d(x[None], y[:1, None].expand(x.size(0), 1, -1)).relu()",
       "conv_block+relu"},
      {"return torch.conv2d(x[None], y[None, None], self.b[:1], [1, 1], [2, 2])",
       "conv_block+bias"},
      {kStatistics + kConv + normed("False") + "n += y\nreturn n.relu_()",
       "conv_block+running_mean+residual(add_)+relu"},
      {kConv + "return y + (c * y[0] + y[1])", "conv_block+scale+residual(radd)"},
      {kConv + "return c * c.sigmoid()", "conv_block+swish"},
      {kConv + "return torch.relu6(c)", "conv_block+relu6"},
      {kConv + "return torch.hardswish_(c)", "conv_block+hardswish"},
      {kConv + "return torch.leaky_relu(c, f)", "conv_block+leaky_relu"},
      {kConv + "return torch.gelu(c, approximate='tanh')", "conv_block+gelu_tanh"},
      {"return torch.conv1d(x, y.unsqueeze(2), None, [1], 'same')", "conv_block"},
      {kConv + "return c.relu() + y", "conv_block+relu"},
      {kConv + "return c + y + x", "conv_block+residual"},
  });
}

TEST(ConvPass, LeavesNearMissesAlone) {
  expect_rewrites({
      {kConv + "return c.relu(), c", "conv_block"},
      {kConv + "return c + c", "conv_block"},
      {kConv + "return c.add(y, alpha=2)", "conv_block"},
      {kConv + "return x.add_(c)", "conv_block"},
      {kConv + "return torch.hardtanh(c, 0, 5)", "conv_block"},
      {kConv + "x.zero_()\nreturn c.relu()", "conv_block"},
      {kStatistics + kConv + normed("True") + "return n, mean", "conv_block"},
  });
}

TEST(ConvPass, TheModelsOwnChecksStillRaiseInEvalMode) {
  const std::string start = kStatistics + kConv, norm = normed("self.training");
  for (const std::string& steps :
       {"assert c.size(0) == 5\n" + norm, "assert k == 5\n" + norm,
        norm + "assert n.size(0) == 5\n", norm + "assert x.dim() == 5\n"}) {
    Module model = saved_and_loaded(model_with(forward_source(start + steps + "return n.relu()")));
    graphs::optimize(model);
    EXPECT_THROW(model.forward(forward_inputs(at::kFloat)), std::exception) << steps;
  }
}

TEST(ConvPass, ANormWithAFlagGetsABranchUnlessOtherWorkLiesBetween) {
  const std::string start = kStatistics + "c = torch.conv1d(x[None], y.unsqueeze(2))\n",
                    norm = normed("self.training");
  const std::string check = "assert c.dim() == 3\n";
  const std::vector<RewriteCase> cases = {
      {start + check + norm + "return (n + y).relu(), mean",
       "conv_block conv_block+running_mean+residual+relu"},
      {start + norm + "z = mean.clone()\nreturn n.relu(), z", "conv_block conv_block+running_mean"},
      {start + "d = c.dim()\n" + norm + "return n * d", "conv_block"},
      {start + "if self.training:\n  mean.add_(1)\n" + norm + "return n", "conv_block"},
      {start + "if self.training:\n  c.add_(1)\n" + norm + "return n", "conv_block"},
  };
  expect_rewrites(cases);
  for (const RewriteCase& each : cases) {
    Module original = saved_and_loaded(model_with(forward_source(each.body)));
    Module rewritten = saved_and_loaded(original);
    graphs::optimize(rewritten);
    expect_same_in_both_modes(rewritten, original);
  }
}

}  // namespace
}  // namespace hotops::testing

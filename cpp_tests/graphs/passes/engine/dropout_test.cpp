#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

/// A dropout of `input` with these further arguments, between two pieces of code.
std::string with_dropout(const std::string& before, const std::string& input,
                         const std::string& arguments, const std::string& after) {
  return c10::str(before, "torch.dropout(", input, ", ", arguments, ")", after);
}

std::vector<RewriteCase> fusions(const std::string& arguments) {
  return {
      {with_dropout("return ", "x @ y", arguments, ".relu()"), "matmul+relu"},
      {with_dropout("return ", "(x @ y).view([16])", arguments, ".relu_()"), "matmul+relu"},
      {with_dropout("return ", "x @ y", arguments, " + self.b"), "matmul+bias"},
      {with_dropout("return x * ", "x.sigmoid()", arguments, ""), "swish"},
      {with_dropout("return ", "torch.silu(x)", arguments, " * y"), "swiglu"},
      {with_dropout("return ", "x * m", arguments, ".cumsum(0)"), "masked_cumsum"},
      {with_dropout("return ", "(x @ y.mT).softmax(-1)", arguments, " @ y"),
       "stepwise_attention+keep_strides"},
  };
}

TEST(Dropout, OneThatIsOffBlocksNoFusion) {
  expect_rewrites(fusions("0.5, False"));
  expect_rewrites(fusions("0.0, k > 0"));
}

TEST(Dropout, OneThatIsOnOrIsSeenStays) {
  expect_rewrites({
      {"return torch.dropout(x @ y, 1.0, True).relu()", "matmul"},
      {"p = torch.dropout(x @ y, 0.5, False)\nreturn p.relu(), p", "matmul"},
      {"p = x @ y\nreturn torch.dropout(p, 0.5, False).relu_(), p", "matmul"},
  });
}

TEST(Dropout, AScriptedModelIsFusedInEvalModeAndDropsAsBeforeInTraining) {
  for (const auto& [body, fused] : fusions("0.5, self.training")) {
    SCOPED_TRACE(body);
    Module original = saved_and_loaded(model_with(forward_source(body)));
    Module rewritten = saved_and_loaded(original);
    graphs::optimize(rewritten);
    rewritten = saved_and_loaded(rewritten);
    EXPECT_TRUE(hotops_calls(rewritten).ends_with(fused)) << hotops_calls(rewritten);
    EXPECT_TRUE(graphs::find_rewrites(rewritten).rewrites.empty());
    expect_same_in_both_modes(rewritten, original);
  }
}

TEST(Dropout, OneThatMayDropDoesNotMovePastAnotherDraw) {
  const std::string rest = "q = torch.dropout(y, 0.5, k < 0)\nreturn p.relu(), q";
  expect_rewrites({
      {"p = torch.dropout(x @ y, 0.5, k < 0)\n" + rest, "matmul"},
      {"p = torch.dropout(x @ y, 0.5, False)\n" + rest, "matmul+relu"},
  });
}

TEST(Dropout, TheCheckOfItsProbabilityBlocksNoFusion) {
  const std::string check = "p = x @ y\nif f < 0.0 or f > 2.0:\n  ";
  expect_rewrites({
      {check + "assert False, 'bad {}'.format(f)\nreturn p.relu()", "matmul+relu"},
      {check + "x.add_(1)\nreturn p.relu()", "matmul"},
  });
}

}  // namespace
}  // namespace hotops::testing

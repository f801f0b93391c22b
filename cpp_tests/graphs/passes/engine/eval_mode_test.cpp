#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

/// A letter for each rewrite: r if eval mode may run it, b if it is bypassed, n if it never runs.
std::string eval_modes(const std::string& source) {
  Module model = model_with("");
  model.setattr("training", true);
  model.register_attribute("steps", c10::IntType::get(), 2);
  model.register_attribute("scale", c10::OptionalType::ofTensor(), c10::IValue());
  model.define(source);
  std::string letters;
  for (const auto& place : graphs::find_rewrites(saved_and_loaded(model)).places) {
    letters += "rbn"[static_cast<int>(place.eval_mode)];
  }
  return letters;
}

std::string either_branch(const std::string& condition, const std::string& before = "") {
  return eval_modes(
      forward_source(before + "if " + condition + ":\n  x = x @ y\nelse:\n  x = y @ x\nreturn x"));
}

TEST(EvalMode, AttributesAndConstantsDecideBranches) {
  EXPECT_EQ(either_branch("self.training"), "nr");
  EXPECT_EQ(either_branch("not self.training"), "rn");
  EXPECT_EQ(either_branch("k > 0 and self.training"), "nr");
  EXPECT_EQ(either_branch("self.steps > 2"), "nr");
  EXPECT_EQ(either_branch("self.scale is None"), "rn");
  EXPECT_EQ(either_branch("len(why) > 0", "why = 'one' if k > 0 else 'another'\n"), "rn");
}

TEST(EvalMode, WhatACallCanChangeDecidesNothing) {
  EXPECT_EQ(either_branch("k > 0"), "rr");
  EXPECT_EQ(either_branch("k > 0 or self.training"), "rr");
  EXPECT_EQ(either_branch("self.steps > 2", "self.steps += 1\n"), "rr");
  EXPECT_EQ(either_branch("on", "on = False\nfor _ in range(k):\n  on = not on\n"), "rr");
}

TEST(EvalMode, FollowsCallsAndTheirArguments) {
  const std::string helpers = R"(
def loss(self, x):
  return x.cumsum(0)
def project(self, x, twice: bool):
  if twice:
    x = x @ x
  return torch.linear(x, self.w)
)";
  EXPECT_EQ(eval_modes(helpers + forward_source("if self.training:\n"
                                                "  x = self.loss(self.project(x, False).relu())\n"
                                                "return self.project(x, self.training)")),
            "nnrn");
  EXPECT_EQ(eval_modes(helpers), "rrr");  // Users call what nothing else does.
}

TEST(EvalMode, TellsCodeThatAFusedKernelBypasses) {
  const auto fused_if = [](const std::string& condition) {
    return eval_modes(forward_source(
        "x = x @ y\nif " + condition +
        ":\n  return torch._native_multi_head_attention(x, x, x, 4, 1, y, y, y, y)[0]\n"
        "return y @ x"));
  };
  // The first letter is for the fused kernel itself.
  EXPECT_EQ(fused_if("x.dim() == 3 and not self.training"), "rrb");
  EXPECT_EQ(fused_if("x.dim() == 3 and self.steps > 2"), "nrr");
  EXPECT_EQ(fused_if("not self.training"), "rrn");
}

}  // namespace
}  // namespace hotops::testing

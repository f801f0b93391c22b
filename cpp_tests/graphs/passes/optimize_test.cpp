#include <gtest/gtest.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include "cpp_tests/graphs/passes/models.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

using graphs::find_rewrites;
using graphs::optimize;

const char* const kEverything = "return torch.silu(x @ y) * (y * y.sigmoid()).cumsum(1)";

std::string summary(const graphs::OptimizeReport& report) {
  std::string text;
  for (const auto& [pass, pattern, count] : report.rewrites) {
    text += c10::str(pass, ": ", count, " ", pattern, "\n");
  }
  return text;
}

TEST(Optimize, ReportsWhatFindRewritesForetold) {
  Module model = model_with(forward_source(kEverything));
  const std::string foretold = summary(find_rewrites(model));
  EXPECT_EQ(foretold,
            "swish: 1 x * sigmoid(x)\ncumsum: 1 cumsum\nswiglu: 1 swish(gate) * up\n"
            "linear: 1 matmul\n");
  EXPECT_EQ(hotops_calls(saved_and_loaded(model)), "");
  EXPECT_EQ(summary(optimize(model)), foretold);
  EXPECT_EQ(hotops_calls(model), "matmul swish cumsum swiglu");
  EXPECT_EQ(summary(optimize(model)), "");
}

TEST(Optimize, RunsOnlyTheNamedPasses) {
  Module model = model_with(forward_source(kEverything));
  EXPECT_THROW(optimize(model, {"linear", "no such pass"}), graphs::InputError);
  EXPECT_EQ(hotops_calls(model), "");
  optimize(model, {"linear", "cumsum"});
  EXPECT_EQ(hotops_calls(model), "matmul+swish masked_cumsum");
}

TEST(Optimize, CanStopAfterAnyPlace) {
  const auto make = [] {
    return model_with("def project(self, x):\n  return x @ self.w\n" +
                      forward_source("return self.project(x).relu(), y * y.sigmoid()"));
  };
  const std::vector<std::string> calls = {"", "matmul", "matmul swish", "matmul+relu swish"};
  const std::vector<graphs::RewritePlace> places = find_rewrites(make()).places;
  ASSERT_EQ(places.size(), 3);
  for (size_t limit = 0; limit <= places.size(); ++limit) {
    Module model = make();
    EXPECT_EQ(optimize(model, graphs::pass_names(), limit).places.size(), limit);
    EXPECT_EQ(hotops_calls(model), calls[limit]);
  }
  EXPECT_EQ(graphs::describe(places[0]),
            "\"matmul\" of the linear pass, in Model.project at <string>:2");
  EXPECT_EQ(places[2].function, "Model.forward");
}

// Inlining folds constants, and libtorch would save the product as an int.
TEST(Optimize, KeepsALargeFloatAFloat) {
  const std::string helper = "def project(self, x):\n  return x @ x\n";
  for (const char* use : {"x * (1e5 * 1e5)", "x * torch.sigmoid(x * (1e8 * -1e8))"}) {
    Module model = saved_and_loaded(
        model_with(helper + forward_source(c10::str("return self.project(x).relu(), ", use))));
    const c10::IValue expected = model.forward(forward_inputs(at::kLong));
    optimize(model);
    expect_same(saved_and_loaded(model).forward(forward_inputs(at::kLong)), expected);
  }
}

TEST(Optimize, MakesTwoOperatorsOfThePipeline) {
  expect_rewrites({{"h = x @ y\nreturn torch.cumsum(h * torch.sigmoid(h) * m, 1)",
                    "matmul+swish masked_cumsum"}});
}

TEST(Optimize, TakesEffectOnAModuleThatHasRun) {
  Module model = model_with(forward_source("return x * torch.sigmoid(x)"));
  const torch::jit::Method forward = model.get_method("forward");
  c10::IValue expected;
  for (int i = 0; i < 3; ++i) expected = forward(forward_inputs(at::kFloat));

  optimize(model);
  expect_same(forward(forward_inputs(at::kFloat)), expected);
  const std::string executed = torch::jit::lastExecutedOptimizedGraph()->toString();
  EXPECT_NE(executed.find("hotops::swish"), std::string::npos) << executed;
}

TEST(Optimize, LeavesAClonedModuleAlone) {
  const Module original = model_with(forward_source("return x @ y"));
  Module clone = original.clone();
  optimize(clone);
  EXPECT_EQ(hotops_calls(clone), "matmul");
  EXPECT_EQ(hotops_calls(original), "");
}

TEST(Optimize, FusesAcrossCallsAndInlinesNowhereElse) {
  Module model = model_with(R"(
def project(self, x):
  return torch.linear(x, self.w, self.b)
def activate(self, x, inplace: bool):
  if inplace:
    return torch.silu_(x)
  return torch.silu(x)
def block(self, x):
  return self.activate(self.project(x), False)
def forward(self, x):
  return self.block(self.block(x))
)");
  optimize(model);
  model = saved_and_loaded(model);
  EXPECT_EQ(hotops_calls(model, "project"), "linear+bias");
  EXPECT_EQ(hotops_calls(model, "activate"), "");
  EXPECT_EQ(hotops_calls(model), "linear+bias+swish linear+bias+swish");
  const std::string forward = model.get_method("forward").graph()->toString();
  EXPECT_EQ(forward.find("hotops::"), std::string::npos) << forward;
}

TEST(Optimize, KeepsACallWhoseWriteWouldLookDeadOnceInlined) {
  Module model = model_with(R"(
def bump(self, x, wanted: bool):
  if wanted:
    x.add_(1)
def project(self, x):
  return x @ self.w
def forward(self, x):
  y = x.clone()
  same = y.type_as(x)
  self.bump(y, True)
  return self.project(same).relu()
)");
  const torch::jit::GraphOptimizerEnabledGuard plain(false);
  const c10::IValue x = forward_inputs(at::kFloat)[0];
  const c10::IValue expected = saved_and_loaded(model).forward({x});
  optimize(model);
  expect_same(saved_and_loaded(model).forward({x}), expected);
}

TEST(Optimize, SeesAWriteInsideACall) {
  Module model = model_with(R"(
def bump(self):
  self.b.detach().add_(1)
def forward(self):
  b = self.b
  s = torch.sigmoid(b)
  self.bump()
  return b * s
)");
  EXPECT_EQ(summary(optimize(model)), "");
}

}  // namespace
}  // namespace hotops::testing

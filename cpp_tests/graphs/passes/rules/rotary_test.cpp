#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"
#include "graphs/passes/engine/plan.h"

namespace hotops::testing {
namespace {

const RandomChains kRotaryChains(
    "rotary", {{{"torch.cat([-X[..., X.size(-1) // 2:], X[..., :X.size(-1) // 2]], -1)",
                 "torch.cat([-X[:, 2:], X[:, :2]], 1)", "torch.cat([-X[k:], X[:k]], 0)",
                 "torch.cat([-X[:, 2:], V[:, :2]], 1)"},
                {"P * V", "V * P", "P * self.b"},
                {"X * V + P", "X * self.w + P", "P + V * X"}}});

/// A body that rotates x, given the code that makes its two parts, `a` and `b`.
std::string rotating(const std::string& parts, const std::string& cat_dim = "-1") {
  return parts + "\nreturn x * y + torch.cat([-b, a], " + cat_dim + ") * y.t()";
}

const std::string kHalves = "h = x.size(-1) // 2\na, b = x[..., :h], x[..., h:]";
const std::string kTurned = kHalves + "\nt = torch.cat([-b, a], -1)\n";
const std::string kFromTheFront = "a, b = x[:, 0:x.size(1) // 2], x[:, x.size(1) // 2:]";

TEST(RotaryPass, CodeThatAlwaysHalvesTheLastDimBecomesRotary) {
  expect_rewrites({
      {rotating(kHalves), "rotary"},
      {rotating("a, b = x[..., :x.shape[-1] // 2], x[..., x.shape[-1] // 2:]"), "rotary"},
      {rotating("x, y = x[:3, :3], y[:3, :3]\n" + kHalves), "rotary"},
      {rotating("a, b = x.split(x.size(-1) // 2, -1)"), "rotary"},
      {kHalves + "\nreturn x * y + torch.concat([-b, a], -1) * m", "rotary"},
      {kHalves + "\nreturn x * y + torch.cat([-b, a], -1) * y, a, h", "rotary"},
  });
}

TEST(RotaryPass, AnyOtherCutIsLookedAtInEachCall) {
  expect_rewrites({
      {rotating(kFromTheFront), "sliced_rotary"},
      {rotating(kHalves, "x.dim() - 1"), "sliced_rotary"},
      {rotating("a, b = x[..., :2], x[..., 2:]"), "sliced_rotary"},
      {rotating("a, b = x[..., :k], x[..., k:]"), "sliced_rotary"},
      {rotating("a, b = x[:2], x[2:]", "0"), "sliced_rotary"},
      {rotating("a, b = x.chunk(2, -1)"), "sliced_rotary"},
      {rotating("x, y = x[:3, :3], y[:3, :3]\na, b = x.chunk(2, -1)"), "sliced_rotary"},
      {rotating("a, b = x.split(3, 1)"), "sliced_rotary"},
      {rotating("a, b = x[..., :x.size(-1) // 3], x[..., x.size(-1) // 3:]"), "sliced_rotary"},
      {rotating("h = y[:, :2].size(-1) // 2\na, b = x[..., :h], x[..., h:]"), "sliced_rotary"},
      {rotating("x, y = x[:2], y[:1, :1]\nh = x.size(0) // 2\na, b = x[..., :h], x[..., h:]"),
       "sliced_rotary"},
      {rotating("s = x.size()\ns[-1] = 2\nh = s[-1] // 2\na, b = x[..., :h], x[..., h:]"),
       "sliced_rotary"},
      {rotating("x = x[:2].clone()\nh = x.size(-1) // 2\nx.t_()\ny = y[:1, :1]\n"
                "a, b = x[..., :h], x[..., h:]"),
       "sliced_rotary"},
  });
}

TEST(RotaryPass, FactorsAndTermsMayComeInAnyOrderUnlessAViewNeedsTheStrides) {
  expect_rewrites({
      {kTurned + "return y * x + t * m", "rotary"},
      {kTurned + "return x * y + m * t", "rotary"},
      {kTurned + "return m * t + y * x", "rotary"},
      {kTurned + "return (x * y + t * m).view([-1])", "rotary"},
      {"x = x.t()\n" + kTurned + "return (t * m + x * y).view([-1])", ""},
      {"x = x.t()\n" + kTurned + "return (y * x + t * m).view([-1])", ""},
  });
}

TEST(RotaryPass, LeavesNearMissesAlone) {
  expect_rewrites({
      {rotating("b, a = x.chunk(2, -1)"), ""},
      {rotating("a, b = (x + 1).chunk(2, -1)"), ""},
      {rotating("a, b = x[..., :2], y[..., 2:]"), ""},
      {rotating("a, b = x[..., 1:3], x[..., 2:]"), ""},
      {rotating("a, b = x[..., :3], x[..., 1:2]"), ""},
      {rotating("a, b = x[..., ::2], x[..., 1::2]"), ""},
      {rotating("a, b = x[:1, :2], x[:1, 2:]"), ""},
      {kHalves + "\nreturn x * y + torch.cat([b, -a], -1) * m", ""},
      {kTurned + "return x * y - t * m", ""},
      {kTurned + "return torch.add(x * y, t * m, alpha=2)", ""},
      {kTurned + "return x * 2 + t * m", ""},
      {kTurned + "return x * y + t * m, t", ""},
  });
}

TEST(RotaryPass, MindsWritesToXAndItsParts) {
  expect_rewrites({
      {kTurned + "x.add_(1)\nreturn x * y + t * m", ""},
      {rotating("x = x.clone()\na, b = x.chunk(2, -1)\nx.t_()"), ""},
      {rotating("parts = x.chunk(2, -1)\nparts.reverse()\na, b = parts"), ""},
      {kTurned + "z = x * y + t * self.b\nx.add_(1)\nreturn z", ""},
  });
}

TEST(RotaryPass, SizesAndViewsGoWithTheirLastUser) {
  for (const std::string& parts :
       {kHalves, kFromTheFront,
        std::string("a, b = x[..., :x.shape[-1] // 2], x[..., x.shape[-1] // 2:]")}) {
    const Module model = saved_and_loaded(model_with(forward_source(rotating(parts))));
    graphs::passes::Plan(model, graphs::passes::all_passes()).carry_out();
    for (const auto* node : graphs::passes::all_nodes(*model.get_method("forward").graph())) {
      EXPECT_TRUE(node->kind() == c10::prim::Constant || node->kind() == c10::aten::t ||
                  graphs::passes::is_ours(node))
          << *node;
    }
  }
}

}  // namespace
}  // namespace hotops::testing

#include <gtest/gtest.h>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/passes/random_programs.h"

namespace hotops::testing {
namespace {

std::string loop_of(const std::string& step, const std::string& rounds = "x.size(1)") {
  return "h = y[0]\nhs = []\nfor t in range(" + rounds + "):\n  " + step + "\n  hs.append(h)\n";
}

/// Eight steps on `a` and `b`, whose states are h1 to h8.
std::string unrolled_steps(const std::string& a, const std::string& b, int skipped = -1) {
  std::string text = "a = " + a + ".repeat(1, 3)\nb = " + b + ".repeat(1, 3)\nh0 = y[0]\n";
  for (int t = 0; t < 8; ++t) {
    const int index = t == skipped ? t + 1 : t;
    text += c10::str("h", t + 1, " = a[:, ", index, "] * h", t, " + b[:, ", index, "]\n");
  }
  return text;
}

const std::string kStackOfEight = "torch.stack([h1, h2, h3, h4, h5, h6, h7, h8], 1)";

// `tanh` keeps long products from growing until rounding decides them.
const RandomChains kScanChains(
    "scan", {{{"X.tanh().flip([1])", "X.flip([1])", "X"},
              {"P.cumprod(1)", "P.logcumsumexp(1)"},
              {"P.flip([1])", "P.flip([1])", "P.flip([0])"}},
             {{"a = X\nb = V\n" + loop_of("h = a[:, t] * h + b[t]", "4") + "torch.stack(hs, k)",
               unrolled_steps("X.tanh()", "V") + kStackOfEight + "[:, 4:].clone()"}}});

TEST(ScanPass, TakesProductsAndLogSumsWithTheirFlips) {
  expect_rewrites({
      {"return x.cumprod(k, dtype=7)", "cumprod"},
      {"return m.cumprod(0)", "cumprod"},
      {"return x.cumprod_(1)", ""},
      {"return torch.logcumsumexp(x, -1)", "logcumsumexp"},
      {"return torch.logcumsumexp(x, 1, out=y)", ""},
      {"return x.flip([k]).cumprod(k).flip([k])", "cumprod+reverse"},
      {"return x.flip([0]).logcumsumexp(0).flip([0])", "logcumsumexp+reverse"},
      {"return x.flip([0]).cumprod(1).flip([1])", "cumprod"},
      {"return x.flip([1]).cumprod(1).flip([1]).add_(1)", "cumprod"},
      {"p = x.flip([1]).cumprod(1).flip([1])\nx.add_(1)\nreturn p", "cumprod"},
  });
}

TEST(ScanPass, TakesALoopThatIsARecurrence) {
  const std::string ours = "stepwise_recurrence";
  const std::string plain = loop_of("h = x[:, t] * h + y[:, t]");
  const std::string stack = "return torch.stack(hs, 1)";
  expect_rewrites({
      {plain + stack, ours},
      {plain + stack + ", h", ours},
      {plain + "z = h * 2\n" + stack + ", z", ours},
      {loop_of("h = y[t, :] + h * x[..., t]", "3") + "return torch.stack(hs, -k)", ours},
      {loop_of("h = x * h + y[t]") + stack, ours},
      {loop_of("h = self.b * h + y[t]") + stack, ours},
      {loop_of("h = m[t] * h + y[t]") + stack, ours},
      {unrolled_steps("x", "y") + "return " + kStackOfEight + ", h8", ours},
  });
}

TEST(ScanPass, LeavesEveryOtherLoop) {
  const std::string plain = loop_of("h = x[:, t] * h + y[:, t]");
  const std::string stack = "return torch.stack(hs, 1)";
  expect_rewrites({
      {plain + stack + ", hs[1]", ""},
      {plain + "hs.append(h)\n" + stack, ""},
      {plain + "x.add_(1)\n" + stack, ""},
      {plain + "h.add_(1)\n" + stack, ""},
      {plain + "  y.add_(1)\n" + stack, ""},
      {plain + "  if t == k:\n    break\n" + stack, ""},
      {plain + "  h = h * 2\n" + stack, ""},
      {loop_of("h = x[:, t] * h - y[:, t]") + stack, ""},
      {loop_of("h = torch.add(x[:, t] * h, y[:, t], alpha=2)") + stack, ""},
      {loop_of("h = x[:, k] * h + y[:, t]") + stack, ""},
      {loop_of("h = x[:, 3 - t] * h + y[:, 3 - t]") + stack, ""},
      {loop_of("h = x[1:, t].sum() * h + y[:, t]") + stack, ""},
      {loop_of("h = h * h + y[:, t]") + stack, ""},
      {loop_of("h = x[:, t] * h + h[t]") + stack, ""},
      {loop_of("h = x[:, t] * y[0] + y[:, t]") + stack, ""},
      {"hs = []\nh = y[0]\nz = x\nfor _ in range(k + 1):\n  for t in range(4):\n"
       "    h = x[t] * h + y[t]\n    hs.append(h)\n  z = torch.stack(hs)\nreturn z",
       ""},
      {unrolled_steps("x", "y", /*skipped=*/5) + "return " + kStackOfEight, ""},
      {unrolled_steps("x", "y") + "return " + kStackOfEight + ", h3", ""},
      {unrolled_steps("x", "y") + "h8.add_(1)\nreturn " + kStackOfEight, ""},
  });
}

}  // namespace
}  // namespace hotops::testing

// Builds random programs from the passes' patterns and their near misses, with writes, views,
// calls, branches and loops between their steps, and holds each rewritten program against its
// original. HOTOPS_TEST_PROGRAMS sets how many; a failure prints the program.
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <cstdlib>
#include <map>
#include <random>

#include "cpp_tests/devices.h"
#include "cpp_tests/graphs/passes/models.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

using Choices = std::vector<std::string>;

// An expression is a chain of steps. In a step, P stands for the one before, X for the chain's
// operand, and V for any variable. Every value is 4 x 4.
const std::vector<std::vector<Choices>> kChains = {
    {{"X.sigmoid()", "X.sigmoid()", "V.sigmoid()", "(1.702 * X).sigmoid()", "(X * f).sigmoid()"},
     {"X * P", "P * X", "P * V"},
     {"P * V", "P + V"}},
    {{"X + V", "X", "X.t()"}, {"torch.silu(P)", "torch.silu_(P)"}, {"P * V", "V * P", "P * P"}},
    {{"X * m", "m * X", "X * V", "X.masked_fill(m, 0)", "X.masked_fill(~m, 0)",
      "X.masked_fill(m, 1)", "torch.where(m, X, 0.0)", "torch.where(m == 0, 0, X)"},
     {"P.cumsum(0)", "P.cumsum(k)"}},
    {{"X * m", "X"},
     {"P.flip([1])", "P.flip([1])", "P.flip([0])"},
     {"P.cumsum(1)"},
     {"P.flip([1])"}},
    {{"X @ V", "X.mm(self.w)", "torch.linear(X, self.w)", "self.project(X)",
      "torch.addmm(self.b, X, V)", "torch.addmm(V, X, self.w, beta=2)"},
     {"P + self.b", "V + P", "P.add_(V)", "P.reshape([4, 4])", "P"},
     {"P.relu()", "P.relu_()", "torch.gelu(P)", "torch.silu_(P)", "P * P.sigmoid()",
      "P * 0.5 * (1.0 + torch.erf(P / 1.4142135623730951))"}},
};

const Choices kAliases = {"V.t()",
                          "V.detach()",
                          "V.clone()",
                          "V.contiguous()",
                          "[V, V][k]",
                          "V.type_as(y)",
                          "V[k].expand([4, 4]).clone()",
                          "torch.dropout(V, 0.5, k < 0)"};

const Choices kWrites = {"V.add_(1)",    "X.mul_(0.5)",  "V[k].zero_()",
                         "self.bump(V)", "self.bump(X)", "m.logical_not_()"};

const char* const kHelpers = R"(
def project(self, x):
  return torch.linear(x, self.w, self.b)
def bump(self, x):
  x.sub_(0.25)
)";

class ProgramWriter {
 public:
  explicit ProgramWriter(uint32_t seed) : random_(seed) {}

  std::string write() {
    text_ = "x = x.clone()\nz = y * 0.5\n";
    variables_ = {"x", "y", "z"};
    for (int i = 0; i < 3; ++i) chain();
    // Whatever is returned cannot be fused away, so most variables are not.
    std::erase_if(variables_,
                  [&](const std::string& name) { return name[0] == 't' && !one_in(8); });
    return kHelpers + forward_source(text_ + "return " + c10::Join(", ", variables_));
  }

 private:
  // The standard distributions differ between libraries, and a seed must mean one program.
  bool one_in(uint32_t n) { return random_() % n == 0; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  std::string fill(const std::string& form, const std::string& x, const std::string& previous) {
    std::string text;
    for (const char c : form) {
      text += c == 'X' ? x : c == 'P' ? previous : c == 'V' ? pick(variables_) : std::string(1, c);
    }
    return text;
  }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }

  std::string define(const std::string& expression) {
    std::string name = "t" + std::to_string(count_++);
    line(name + " = " + expression);
    variables_.push_back(name);
    return name;
  }

  /// Opens a branch or a loop around `body`, whose variables end with it.
  template <typename Body>
  void nest(const Body& body) {
    line(pick(Choices{"if k > 0:", "if k < 0:", "for _ in range(k + 1):"}));
    const Choices outer = variables_;
    ++depth_;
    body();
    --depth_;
    variables_ = outer;
  }

  void disturb(const std::string& x) {
    if (one_in(6)) define(fill(pick(kAliases), x, ""));
    if (one_in(5)) line(fill(pick(kWrites), x, ""));
    if (one_in(20)) nest([&] { line(fill(pick(kWrites), x, "")); });
  }

  void steps(const std::vector<Choices>& forms, size_t at, const std::string& x,
             const std::string& previous) {
    disturb(x);
    const auto rest = [&] {
      const std::string step = define(fill(pick(forms[at]), x, previous));
      if (at + 1 < forms.size()) return steps(forms, at + 1, x, step);
      // Keeps the values from growing until rounding decides them.
      line(pick(Choices{"x", "y", "z"}) + " = " + step + (one_in(2) ? ".tanh()" : ""));
    };
    depth_ < 2 && one_in(at == 0 ? 3 : 12) ? nest(rest) : rest();
  }

  void chain() {
    const std::string x = one_in(2) ? define(fill(pick(kAliases), "", "")) : pick(variables_);
    steps(pick(kChains), 0, x, "");
  }

  std::mt19937 random_;
  std::string text_;
  Choices variables_;
  size_t depth_ = 0;
  int count_ = 0;
};

/// The results, and what has become of the inputs.
c10::IValue outcome(Module& model, c10::Device device) {
  const c10::NoGradGuard no_grad;
  std::vector<c10::IValue> values = forward_inputs(at::kDouble, device);
  values.push_back(model.forward(values));
  return c10::ivalue::Tuple::create(values);
}

/// The parameters' gradients. Throws where a write has spoilt a saved tensor.
c10::IValue gradients(Module& model, c10::Device device) {
  at::Tensor loss = model.attr("w").toTensor().sum().add(model.attr("b").toTensor().sum());
  const c10::IValue results = model.forward(forward_inputs(at::kDouble, device));
  for (const c10::IValue& result : results.toTupleRef().elements()) {
    loss = loss.add(result.toTensor().sum());
  }
  loss.backward();
  return c10::ivalue::Tuple::create(model.attr("w").toTensor().grad(),
                                    model.attr("b").toTensor().grad());
}

HOTOPS_DEVICE_SUITE(RandomGraphs);

TEST_P(RandomGraphs, GiveTheSameResultsWritesAndGradients) {
  // The executor's own optimizer believes the schemas, and so miscompiles some of these programs.
  const torch::jit::GraphOptimizerEnabledGuard plain(false);
  const char* wanted = std::getenv("HOTOPS_TEST_PROGRAMS");
  const uint32_t programs = wanted ? std::stoul(wanted) : 600;
  std::map<std::string, int> programs_by_pattern;
  uint32_t differentiated = 0;

  for (uint32_t seed = 0; seed < programs && !HasFailure(); ++seed) {
    const std::string source = ProgramWriter(seed).write();
    SCOPED_TRACE(c10::str("seed ", seed, source));
    Module original = model_with(source);
    original.to(at::kDouble);
    original = saved_and_loaded(original, device());
    Module rewritten = saved_and_loaded(original, device());
    for (const auto& rewrite : graphs::optimize(rewritten).rewrites) {
      ++programs_by_pattern[rewrite.pattern];
    }
    rewritten = saved_and_loaded(rewritten, device());
    EXPECT_TRUE(graphs::find_rewrites(rewritten).rewrites.empty());

    c10::IValue expected;
    try {
      expected = outcome(original, device());
    } catch (const std::exception&) {
      continue;  // A write whose operand overlaps its target.
    }
    EXPECT_NO_THROW(expect_same(outcome(rewritten, device()), expected));
    try {
      expected = gradients(original, device());
    } catch (const std::exception&) {
      continue;
    }
    EXPECT_NO_THROW(expect_same(gradients(rewritten, device()), expected));
    ++differentiated;
  }
  if (HasFailure()) return;
  // A generator that had stopped producing the patterns would pass all of the above.
  EXPECT_EQ(programs_by_pattern.size(), 16);
  EXPECT_GT(differentiated, programs / 3);
}

}  // namespace
}  // namespace hotops::testing

#include "cpp_tests/graphs/passes/random_programs.h"

#include <gtest/gtest.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <cstdlib>
#include <random>
#include <set>

#include "cpp_tests/graphs/passes/models.h"
#include "graphs/passes/engine/plan.h"

namespace hotops::testing {
namespace {

constexpr uint32_t kProgramsPerChain = 100;

const Choices kConstants = {"0",   "1",    "2",     "-3",         "0.0",         "-0.0",
                            "2.0", "1e10", "-1e30", "3000000000", "(1e5 * 1e5)", "1e-30"};

const Choices kAliases = {"V.t()",
                          "V.detach()",
                          "V.clone()",
                          "V.contiguous()",
                          "[V, V][k]",
                          "V.type_as(y)",
                          "V[k].expand([4, 4]).clone()",
                          "torch.dropout(V, 0.5, k < 0)"};

const Choices kWrites = {"V.add_(1)",    "X.mul_(-1)",   "V[k].zero_()",
                         "self.bump(V)", "self.bump(X)", "m.logical_not_()"};

// Their schemas declare no write, so their results must be used, or compiling would drop them.
// The norms read a copy: their threads would race on an input that holds their statistics.
const Choices kUndeclaredWrites = {
    "z = z + torch.native_batch_norm(y.clone(), None, None, X[0], V[1].clone(), True, 0.5, 1.0)[0]",
    "z = z + torch.batch_norm(y.clone(), None, None, V[0].clone(), X[1], True, 0.5, 1.0, False)",
    "z = z + torch.batch_norm_update_stats(y.clone(), V[0], V[1].clone(), 0.5)[0]",
    // On a GPU, this one's result depends on its operand's strides, which a rewrite may change.
    "z = z + (torch._no_grad_embedding_renorm_(X, m[0].long(), 0.5, 2.0) if m.is_cpu else y)"};

// What becomes of a chain's result. `tanh` keeps values from growing until rounding decides them,
// and `detach_` refuses a view.
const Choices kEndings = {"P",           "P",     "P.tanh()",       "P.tanh()",
                          "P.tanh()",    "P.t()", "P.view([4, 4])", "P.detach_()",
                          "P.t().neg_()"};

const char* const kHelpers = R"(
def project(self, x):
  return torch.linear(x, self.w, self.b)
def bump(self, x):
  x.sub_(1)
)";

class ProgramWriter {
 public:
  ProgramWriter(const std::vector<Chain>& chains, uint32_t seed) : chains_(chains), random_(seed) {}

  std::string write(int length) {
    text_ = "x = x.clone()\nz = -y\n";
    variables_ = {"x", "y", "z"};
    for (int i = 0; i < length; ++i) chain();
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
      if (c == 'V' || c == 'C') {
        text += pick(c == 'V' ? variables_ : kConstants);
      } else {
        text += c == 'X' ? x : c == 'P' ? previous : std::string(1, c);
      }
    }
    return text;
  }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }

  std::string define(const std::string& expression) {
    std::string name = "t" + std::to_string(count_++);
    size_t start = 0;
    for (size_t end; (end = expression.find('\n', start)) != std::string::npos; start = end + 1)
      line(expression.substr(start, end - start));
    line(name + " = " + expression.substr(start));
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
    if (one_in(30)) line(fill(pick(kUndeclaredWrites), x, ""));
    if (one_in(20)) nest([&] { line(fill(pick(kWrites), x, "")); });
  }

  void steps(const Chain& forms, size_t at, const std::string& x, const std::string& previous) {
    disturb(x);
    const auto rest = [&] {
      const std::string step = define(fill(pick(forms[at]), x, previous));
      if (at + 1 < forms.size()) return steps(forms, at + 1, x, step);
      const std::string ending = fill(pick(kEndings), x, step);
      line(pick(Choices{"x", "y", "z"}) + " = " + ending);
    };
    depth_ < 2 && one_in(at == 0 ? 3 : 12) ? nest(rest) : rest();
  }

  void chain() {
    const std::string x = one_in(2) ? define(fill(pick(kAliases), "", "")) : pick(variables_);
    steps(pick(chains_), 0, x, "");
  }

  const std::vector<Chain>& chains_;
  std::mt19937 random_;
  std::string text_;
  Choices variables_;
  size_t depth_ = 0;
  int count_ = 0;
};

/// The results, and what has become of the inputs.
c10::IValue outcome(Module& model, c10::ScalarType dtype, c10::Device device) {
  const c10::NoGradGuard no_grad;
  std::vector<c10::IValue> values = forward_inputs(dtype, device);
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

Module model_of(const std::string& source, c10::ScalarType dtype, c10::Device device) {
  Module model = model_with(source);
  for (const char* name : {"w", "b"}) {
    const at::Tensor weight = model.attr(name).toTensor().detach();
    model.setattr(name, c10::isFloatingType(dtype) ? weight.to(dtype).requires_grad_()
                                                   : weight.mul(4).to(dtype));
  }
  return saved_and_loaded(model, device);
}

/// Expects the same of both models, unless the original raises. Returns whether they were compared.
template <typename Run>
bool agree(Module& rewritten, Module& original, const Run& run) {
  c10::IValue expected;
  try {
    expected = run(original);
  } catch (const std::exception&) {
    return false;  // Such as a write whose operand overlaps its target, or `silu` of integers.
  }
  EXPECT_NO_THROW(expect_same(run(rewritten), expected));
  return true;
}

}  // namespace

RandomChains::RandomChains(const std::string& pass, const std::vector<Chain>& chains) {
  by_pass()[pass] = chains;
}

std::map<std::string, std::vector<Chain>>& RandomChains::by_pass() {
  static std::map<std::string, std::vector<Chain>> chains;
  return chains;
}

void check_random_programs(const std::vector<Chain>& chains, const graphs::passes::Passes& passes,
                           const graphs::passes::Passes& reached, c10::Device device) {
  // The executor's own optimizer believes the schemas, and so miscompiles some of these programs.
  const torch::jit::GraphOptimizerEnabledGuard plain(false);
  const char* wanted = std::getenv("HOTOPS_TEST_PROGRAMS");
  const size_t programs = wanted ? std::stoul(wanted) : kProgramsPerChain * chains.size();
  std::set<std::string> applied;
  size_t differentiated = 0;
  size_t in_integers = 0;

  for (uint32_t seed = 0; seed < programs; ++seed) {
    // Many a step makes floats of integers, so only a short program stays with them.
    const bool is_integral = seed % 4 == 3;
    const c10::ScalarType dtype = is_integral ? at::kChar : at::kDouble;
    const std::string source = ProgramWriter(chains, seed).write(is_integral ? 1 : 3);
    SCOPED_TRACE(c10::str("seed ", seed, ", ", dtype, source));
    Module original = model_of(source, dtype, device);
    // TorchScript itself would change such a program, in the copies below.
    if (graphs::passes::loses_a_write_when_loaded(*original.get_method("forward").graph()))
      continue;
    Module rewritten = saved_and_loaded(original, device);
    const graphs::passes::Plan plan(rewritten, passes);
    for (const graphs::Rewrite& rewrite : plan.report().rewrites) applied.insert(rewrite.pattern);
    plan.carry_out();
    rewritten = saved_and_loaded(rewritten, device);
    EXPECT_TRUE(graphs::passes::Plan(rewritten, passes).report().rewrites.empty());

    if (agree(rewritten, original, [&](Module& m) { return outcome(m, dtype, device); })) {
      in_integers += is_integral;
      differentiated += !is_integral &&
                        agree(rewritten, original, [&](Module& m) { return gradients(m, device); });
    }
    if (::testing::Test::HasFailure()) return;
  }
  // A generator that had stopped producing the patterns would pass all of the above.
  for (const graphs::passes::Pass* pass : reached) {
    for (const graphs::passes::Rule& rule : pass->rules) {
      EXPECT_TRUE(applied.contains(rule.description)) << "no program reached " << rule.description;
    }
  }
  EXPECT_GT(differentiated, programs / 5);
  EXPECT_GT(in_integers, 0);
}

}  // namespace hotops::testing

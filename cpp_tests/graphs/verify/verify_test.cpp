// The public call, on modules in memory.
#include "hotops/verify.h"

#include <ATen/Context.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <c10/core/InferenceMode.h>
#include <gtest/gtest.h>

#include <random>

#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/verify/kernels.h"

namespace hotops::testing {
namespace {

using graphs::Verdict;
using graphs::Verification;
using Verdicts = std::map<std::string, Verdict>;

Verification optimize_and_verify(const Module& original, const graphs::VerifyOptions& options = {},
                                 const std::vector<graphs::Arguments>& sets = {
                                     forward_inputs(at::kFloat)}) {
  Module rewritten = saved_and_loaded(original);
  graphs::optimize(rewritten);
  return graphs::verify(original, rewritten, sets, options);
}

Verification verify_body(const std::string& body, const graphs::VerifyOptions& options = {}) {
  return optimize_and_verify(model_with(forward_source(body)), options);
}

Verdicts verdicts(const Verification& result) {
  Verdicts by_name;
  for (const graphs::Finding& one : result.findings) by_name[one.difference.name] = one.verdict;
  return by_name;
}

::testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  return ::testing::AssertionResult(text.find(part) != std::string::npos) << text;
}

/// Gives aten::i0 noise of this size that no seed repeats.
torch::Library with_noisy_i0(double size) {
  static double noise = 0;
  noise = size;
  return with_kernel("aten", "i0", [](const at::Tensor& x) {
    static std::mt19937 engine;
    const at::Tensor drawn = x.clone();
    for (const at::Tensor& element : drawn.view(-1).unbind()) {
      element.add_(std::uniform_real_distribution(-noise, noise)(engine));
    }
    return drawn;
  });
}

TEST(Verify, LeavesTheCallersModelsArgumentsAndGeneratorAlone) {
  const Module model = model_with(
      forward_source("self.b.detach().add_(1)\nx.mul_(2)\nreturn (x @ self.w).cumsum(0) + y"));
  const at::Tensor bias = model.attr("b").toTensor().clone();
  const graphs::Arguments arguments = forward_inputs(at::kFloat);
  at::manual_seed(7);
  const at::Tensor next_draw = at::rand({3});
  at::manual_seed(7);

  const c10::InferenceMode as_a_server_runs;
  const Verification result = optimize_and_verify(model, {}, {arguments});
  EXPECT_TRUE(result.verified) << result.failure;
  EXPECT_EQ(verdicts(result), (Verdicts{{"output", Verdict::kAgrees},
                                        {"argument.x", Verdict::kAgrees},
                                        {"state.b", Verdict::kAgrees}}));
  EXPECT_TRUE(model.attr("b").toTensor().equal(bias));
  EXPECT_TRUE(arguments[0].toTensor().equal(forward_inputs(at::kFloat)[0].toTensor()));
  EXPECT_TRUE(at::rand({3}).equal(next_draw));
}

TEST(Verify, CountsRoutesAndReasonsWithoutTheProfiler) {
  const graphs::Reach reach =
      verify_body("y = y.double()\nreturn (x.double() @ y @ y).cumsum(0)").reach;
  EXPECT_TRUE(reach.ran_our_kernels);
  ASSERT_EQ(reach.routes.size(), 2);
  EXPECT_EQ(reach.routes[0].name, "hotops::matmul/stock");
  EXPECT_EQ(reach.routes[0].reasons, (std::map<std::string, int64_t>{{"input", 2}}));
  EXPECT_EQ(reach.routes[1].name, "hotops::scan/cpu");
  EXPECT_EQ(reach.routes[1].calls, 1);
  EXPECT_FALSE(verify_body("return x @ y").reach.ran_our_kernels);
}

TEST(Verify, FindsAWrongValueWhereverTheModelPutsIt) {
  const std::map<std::string, std::string> bodies = {
      {"argument.y", "y.copy_(x * x.sigmoid())\nreturn k"},
      // On the same arguments, a later call would see only zeros.
      {"output", "s = x * x.sigmoid()\nx.zero_()\nreturn s"},
      {"state.b", "self.b.data.copy_((x * x.sigmoid())[0])\nreturn k"},
      {"state.history.2", "self.history.append(x * x.sigmoid())\nreturn k"},
      {"state.total", "self.total = float((x * x.sigmoid()).sum())\nreturn k"},
      // Batch norm advances no version counter.
      {"state.mean",
       "z = torch.batch_norm(x * x.sigmoid(), None, None, self.mean, self.variance, True, 0.5, "
       "1e-5, False)\nreturn z.size(0) if bool(z.isfinite().all()) else k"},
      // Float64 finds an error of 10 in each masked score, which must not excuse the others.
      {"output.0", "return torch.where(m, x * 9 - 1e9, y * y.sigmoid()), k"}};
  for (const auto& [name, body] : bodies) {
    SCOPED_TRACE(body);
    Module model("__torch__.Stateful");
    model.register_buffer("b", at::full({4}, 0.0));
    model.register_buffer("mean", at::full({4}, 0.0));
    model.register_buffer("variance", at::full({4}, 1.0));
    model.register_attribute("total", c10::FloatType::get(), 0.0);
    model.register_attribute("history", c10::ListType::ofTensors(), c10::List<at::Tensor>());
    model.define(forward_source(body));
    const Verification right = optimize_and_verify(model);
    EXPECT_TRUE(right.verified) << right.failure;

    const auto wrong_swish = with_wrong_swish();
    const Verification wrong = optimize_and_verify(model);
    EXPECT_EQ(verdicts(wrong)[name], Verdict::kDiffers);
    EXPECT_TRUE(mentions(wrong.failure, "the pass at fault is swish"));
  }
}

TEST(Verify, JudgesAnOutputBesideOneThatVaries) {
  const auto noisy = with_noisy_i0(1);
  const std::string body = "return torch.i0(y), x * x.sigmoid()";
  const Verification right = verify_body(body);
  EXPECT_EQ(right.failure, "");
  EXPECT_FALSE(right.verified);
  EXPECT_EQ(verdicts(right),
            (Verdicts{{"output.0", Verdict::kVaries}, {"output.1", Verdict::kAgrees}}));
  EXPECT_TRUE(verify_body(body, {.ignore = {"output.0"}}).verified);

  const auto wrong_swish = with_wrong_swish();
  const Verification wrong = verify_body(body);
  EXPECT_TRUE(mentions(wrong.failure, "output.1 differs"));
  EXPECT_TRUE(mentions(wrong.failure, "the pass at fault is swish"));
}

TEST(Verify, ASlightVariationExcusesNoLargeDifference) {
  const auto noisy = with_noisy_i0(2e-4);
  const std::string body = "return torch.i0(x * x.sigmoid())";
  EXPECT_EQ(verify_body(body).failure, "");
  const auto wrong_swish = with_wrong_swish();
  EXPECT_TRUE(mentions(verify_body(body).failure, "the pass at fault is swish"));
}

TEST(Verify, JudgesAnOutputThatIsZeroButForRoundingByFloat64) {
  const std::string zero = "s = x * x.sigmoid()\nreturn (s - x / (1 + torch.exp(-x)))";
  const auto otherwise_rounded = [](const at::Tensor& x, double beta) {
    return right_swish(x.to(at::kDouble), beta).to(x.dtype());
  };
  for (const char* reduction : {"", ".sum(0)", ".sum()", ".mean() * 1e4",
                                " @ torch.ones([4, 4]).tril()", " @ (m.long() / 2)"}) {
    SCOPED_TRACE(reduction);
    {
      const auto rounding = with_kernel("hotops", "swish", otherwise_rounded);
      const Verification result = verify_body(zero + reduction);
      EXPECT_TRUE(result.verified) << result.failure;
      EXPECT_EQ(verdicts(result)["output"], Verdict::kRounding);
    }
    const auto wrong_swish = with_wrong_swish();
    EXPECT_EQ(verdicts(verify_body(zero + reduction))["output"], Verdict::kDiffers);
  }
}

TEST(Verify, AnOutputThatIsMerelySmallMustKeepItsDigits) {
  const auto wrong_swish = with_wrong_swish();
  EXPECT_EQ(verdicts(verify_body("return x * x.sigmoid() * 1e-12"))["output"], Verdict::kDiffers);
}

TEST(Verify, AWiderDtypeIsNoRounding) {
  const auto widening = with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    return right_swish(x.to(at::kDouble), beta);
  });
  EXPECT_TRUE(mentions(verify_body("return x * x.sigmoid()").failure, "float64[4, 4] instead of"));
}

TEST(Verify, FindsAFaultThatShowsOnlyOutsideInferenceMode) {
  const auto wrong = with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    return right_swish(x, c10::InferenceMode::is_enabled() ? beta : -beta);
  });
  const Verification result = verify_body("return x * x.sigmoid()");
  EXPECT_TRUE(mentions(result.failure, "outside inference mode; the pass at fault is swish"));
  EXPECT_FALSE(result.verified);
}

TEST(Verify, FindsAFaultThatShowsOnlyOnALaterSetOfArguments) {
  const auto wrong = with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    return right_swish(x, x.scalar_type() == at::kFloat ? beta : -beta);
  });
  const Verification result =
      optimize_and_verify(model_with(forward_source("return x * x.sigmoid()")), {},
                          {forward_inputs(at::kFloat), forward_inputs(at::kDouble)});
  EXPECT_TRUE(mentions(result.failure, "on argument set 1; the pass at fault is swish"));
}

TEST(Verify, FindsAFaultThatShowsOnlyInTheFirstCallOnALaterSet) {
  Module model("__torch__.Prefill");
  model.register_attribute("calls", c10::IntType::get(), 0);
  model.define(forward_source("self.calls += 1\nreturn x * x.sigmoid() if self.calls == 1 else y"));
  const auto wrong = with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    return right_swish(x, x.scalar_type() == at::kFloat ? beta : -beta);
  });
  const std::vector sets = {forward_inputs(at::kFloat), forward_inputs(at::kDouble)};
  const Verification result = optimize_and_verify(model, {}, sets);
  EXPECT_TRUE(mentions(result.failure, "first_call.output differs"));
  EXPECT_TRUE(mentions(result.failure, "the pass at fault is swish"));
  EXPECT_TRUE(result.reach.operators.contains("hotops::swish"));
  EXPECT_EQ(optimize_and_verify(model, {.ignore = {"output"}}, sets).failure, "");
}

TEST(Verify, RefusesAModelThatFailsLaterThanItsOriginal) {
  const auto tiring = with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    static int calls = 0;
    TORCH_CHECK(++calls < 6, "worn out");
    return right_swish(x, beta);
  });
  const Verification result =
      verify_body("return x * x.sigmoid()", {.timing = graphs::TimingOptions{.iterations = 3}});
  EXPECT_TRUE(mentions(result.failure, "fails after more calls"));
}

TEST(Verify, NamesTheFirstOfManyPlacesThatDeparts) {
  Module model = model_with("");
  std::string sum = "x";
  for (int beta = 2; beta < 9; ++beta) {
    model.define(
        c10::str("def part", beta, "(self, x):\n  return x * (", beta, ".0 * x).sigmoid()\n"));
    sum += c10::str(" + self.part", beta, "(x)");
  }
  model.define(forward_source("return " + sum));
  const auto wrong = with_kernel("hotops", "swish", [](const at::Tensor& x, double beta) {
    return right_swish(x, beta == 5 || beta == 7 ? 1 : beta);
  });
  const Verification result = optimize_and_verify(model);
  ASSERT_TRUE(result.fault);
  EXPECT_TRUE(mentions(result.fault->function, "part5"));
  EXPECT_TRUE(mentions(result.failure, "part5"));
}

TEST(Verify, BlamesNoPassForOtherWeights) {
  const Module original = model_with(forward_source("return x @ self.w"));
  const Module other = saved_and_loaded(original);
  other.attr("w").toTensor().detach().mul_(2);
  const Verification result = graphs::verify(original, other, {forward_inputs(at::kFloat)});
  EXPECT_TRUE(mentions(result.failure, "no pass is at fault"));
  EXPECT_FALSE(result.fault);
}

TEST(Verify, ComparesTheGradientsThatAModelLeavesInItsArguments) {
  const graphs::Arguments arguments = forward_inputs(at::kFloat);
  arguments[0].toTensor().requires_grad_();
  const Verification result = optimize_and_verify(
      model_with(forward_source("(x @ y).sum().backward()\nreturn k")), {}, {arguments});
  EXPECT_TRUE(result.verified) << result.failure;
  EXPECT_TRUE(verdicts(result).contains("argument.x.grad"));
  EXPECT_FALSE(arguments[0].toTensor().grad().defined());
}

TEST(Verify, RefusesBadOptions) {
  const Module model = model_with(forward_source("return x @ y, k"));
  EXPECT_THROW(graphs::verify(model, model, {}), graphs::InputError);
  EXPECT_THROW(graphs::verify("absent.pt", model, {forward_inputs(at::kFloat)}),
               graphs::InputError);
  EXPECT_THROW(optimize_and_verify(model, {.ignore = {"out"}}), graphs::InputError);
  EXPECT_FALSE(optimize_and_verify(model, {.ignore = {"output"}}).verified);
}

TEST(Timing, IsSlowerOnlyBeyondTheSpread) {
  const auto latency = [](int64_t calls, double p10, double median, double p90) {
    return graphs::Latency{.iterations = calls, .median_ms = median, .p90_ms = p90, .p10_ms = p10};
  };
  const graphs::Latency steady = latency(10, 0.99, 1, 1.001);
  EXPECT_TRUE(is_slower(latency(10, 1.05, 1.1, 9), steady));
  EXPECT_FALSE(is_slower(steady, latency(10, 1.05, 1.1, 9)));
  EXPECT_FALSE(is_slower(latency(10, 1, 3, 9), steady));
  EXPECT_FALSE(is_slower(latency(10, 1.01, 1.02, 1.03), steady));
  EXPECT_FALSE(is_slower(latency(3, 2, 2, 2), steady));
}

}  // namespace
}  // namespace hotops::testing

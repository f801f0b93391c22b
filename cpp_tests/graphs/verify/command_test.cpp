// `hotops optimize`, run in-process.
#include <ATen/TensorOperators.h>
#include <ATen/ops/full_like.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "cpp_tests/devices.h"
#include "cpp_tests/graphs/passes/models.h"
#include "cpp_tests/graphs/verify/kernels.h"
#include "graphs/driver/cli.h"
#include "graphs/driver/console.h"
#include "hotops/optimize.h"

namespace hotops::testing {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

const char* const kTwoOutputs = "return x @ self.w, (y * torch.sigmoid(y)).cumsum(1)";

class OptimizeCommand : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = ::testing::TempDir() + "hotops-optimize-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
  }
  void TearDown() override { fs::remove_all(folder_); }

  fs::path model() const { return folder_ / "model.pt"; }
  fs::path fast() const { return folder_ / "fast.pt"; }
  void save(const std::string& body) { model_with(forward_source(body)).save(model()); }

  int run(const Words& words) {
    std::ostringstream out;
    std::ostringstream err;
    const int status = graphs::driver::run_cli(words, out, err);
    said_ = out.str() + err.str();
    return status;
  }

  /// Optimizes model() into fast(), with inputs.
  int optimize(const Words& more = {}) {
    Words words = {"optimize", model(), x_, "randn:4x4", "mask:4x4", "--device", device_};
    words.insert(words.end(), more.begin(), more.end());
    words.insert(words.end(), {"--iters", "10", "-o", fast()});
    return run(words);
  }

  ::testing::AssertionResult said(const std::string& text) const {
    return ::testing::AssertionResult(said_.find(text) != std::string::npos) << said_;
  }

  static std::string content(const fs::path& path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return bytes.str();
  }

  fs::path folder_;
  std::string x_ = "randn:4x4";
  std::string device_ = "cpu";
  std::string said_;
};

TEST_F(OptimizeCommand, WritesAVerifiedModelAndSparesTheOriginal) {
  save(kTwoOutputs);
  const std::string original = content(model());
  ASSERT_EQ(optimize({"--json"}), 0) << said_;
  const nlohmann::json report = nlohmann::json::parse(said_);
  EXPECT_EQ(report["verified"], true);
  EXPECT_EQ(report["rewrites"][1], R"({"pass": "cumsum", "pattern": "cumsum", "count": 1})"_json);
  EXPECT_EQ(report["differences"].size(), 2);
  EXPECT_GT(report["speedup"], 0);
  EXPECT_EQ(hotops_calls(torch::jit::load(fast())), "matmul swish cumsum");
  EXPECT_EQ(content(model()), original);
}

TEST_F(OptimizeCommand, RecordsThePassesOfEveryGo) {
  save(kTwoOutputs);
  EXPECT_FALSE(graphs::read_optimize_record(model()));
  ASSERT_EQ(run({"optimize", model(), "-o", fast(), "--only", "cumsum"}), 0) << said_;
  EXPECT_TRUE(said("nothing was verified"));
  ASSERT_EQ(run({"optimize", fast(), "-o", fast(), "--skip", "swish"}), 0) << said_;
  ASSERT_EQ(run({"optimize", fast(), "-o", fast(), "--skip", "swish"}), 0) << said_;
  EXPECT_TRUE(said("Nothing to rewrite"));

  const auto record = graphs::read_optimize_record(fast());
  ASSERT_TRUE(record);
  EXPECT_EQ(record->passes, (Words{"cumsum", "linear"}));
  EXPECT_NE(record->version, "");
}

TEST_F(OptimizeCommand, ReplacesARecordThatIsNotWellFormed) {
  for (const char* text : {"", "{", "[1]", R"({"version": 1, "passes": []})"}) {
    model_with(forward_source("return x @ y")).save(model(), {{"hotops.json", text}});
    EXPECT_FALSE(graphs::read_optimize_record(model())) << text;
    ASSERT_EQ(run({"optimize", model(), "-o", fast()}), 0) << said_;
    EXPECT_EQ(graphs::read_optimize_record(fast())->passes, Words{"linear"});
  }
}

TEST_F(OptimizeCommand, NamesTheOutputAndThePassAtFaultAndWritesNothing) {
  save(kTwoOutputs);
  std::ofstream(fast()) << "earlier";
  const auto wrong =
      with_kernel("hotops", "swish", [](const at::Tensor& x, double) { return x * 2; });
  EXPECT_EQ(optimize(), 1);
  EXPECT_TRUE(said("output.1 differs"));
  EXPECT_TRUE(said("the pass at fault is swish"));
  EXPECT_TRUE(said("--skip swish"));
  EXPECT_EQ(content(fast()), "earlier");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 2);

  EXPECT_EQ(optimize({"--skip", "swish"}), 0) << said_;
  EXPECT_EQ(optimize({"--atol", "100"}), 0) << said_;
  EXPECT_EQ(optimize({"--rtol", "100"}), 0) << said_;
}

TEST_F(OptimizeCommand, BlamesThePassWhoseOperatorRaises) {
  save("return torch.silu(x * x.sigmoid()) * y");
  const auto broken = with_kernel(
      "hotops", "swiglu", [](const at::Tensor& x, const at::Tensor&) { return x.view({5}); });
  EXPECT_EQ(optimize(), 1);
  EXPECT_TRUE(said("the pass at fault is swiglu"));
  EXPECT_FALSE(fs::exists(fast()));
}

TEST_F(OptimizeCommand, SaysWhenTheResultIsSlower) {
  save("return x * torch.sigmoid(x)");
  const auto slow = with_kernel("hotops", "swish", [](const at::Tensor& x, double) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return x * x.sigmoid();
  });
  EXPECT_EQ(optimize(), 0);
  EXPECT_TRUE(said("slower than the original on cpu"));
}

TEST_F(OptimizeCommand, SaysWhenTheResultIsMoreExact) {
  // Near -3.5, 1 + tanh(...) has hardly a bit left in fp16.
  Module half = model_with(forward_source(
      "p = x @ self.w + self.b\n"
      "return 0.5 * p * (1 + torch.tanh(0.7978845608 * (p + 0.044715 * torch.pow(p, 3))))"));
  half.attr("b").toTensor().detach().mul_(0.05).sub_(3.5);
  half.to(at::kHalf);
  half.save(model());
  x_ = "zeros:4x4:float16";
  EXPECT_EQ(optimize({"--rtol", "1e-3"}), 1);
  EXPECT_TRUE(said("more exact than the original"));
  EXPECT_FALSE(fs::exists(fast()));
  EXPECT_EQ(optimize(), 0);
  EXPECT_TRUE(said("more exact than the original"));
}

TEST_F(OptimizeCommand, AcceptsABf16ScanOnTheGpu) {
  need_gpu();
  if (IsSkipped() || HasFailure()) return;
  save("return x.cumsum(0)");
  x_ = "rand:8192x64:bfloat16";
  device_ = "cuda";
  EXPECT_EQ(optimize(), 0);
  EXPECT_TRUE(said("more exact than the original"));
}

TEST_F(OptimizeCommand, VerifiesModelsThatAreRandomOrWriteToTheirState) {
  save("self.b.add_(1)\nx.mul_(0.5)\nreturn torch.dropout(x @ y, 0.5, True), self.b");
  EXPECT_EQ(optimize(), 0);
  EXPECT_TRUE(said("Verified forward"));
  EXPECT_TRUE(said("the model is random"));
  expect_same(torch::jit::load(fast()).attr("b"), torch::jit::load(model()).attr("b"));
}

TEST_F(OptimizeCommand, DoesNotBlameAPassForAModelThatNeverRepeats) {
  save("return torch.i0(x @ y)");
  const auto drifting = with_kernel("aten", "i0", [](const at::Tensor& x) {
    static int calls = 0;
    return at::full_like(x, ++calls);
  });
  EXPECT_EQ(optimize(), 0);
  EXPECT_TRUE(said("differs from itself"));
  EXPECT_TRUE(fs::exists(fast()));
}

TEST_F(OptimizeCommand, WritesNothingAfterBadUsageOrAnOriginalThatRaises) {
  save(kTwoOutputs);
  EXPECT_EQ(optimize({"--skip", "swoosh"}), 2);
  EXPECT_TRUE(said("swiglu"));
  EXPECT_EQ(optimize({"--rtol", "nan"}), 2);
  EXPECT_EQ(optimize({"--atol", "-1"}), 2);
  EXPECT_EQ(run({"optimize", model()}), 2);
  EXPECT_EQ(run({"optimize", folder_ / "absent.pt", "-o", fast()}), 2);
  EXPECT_EQ(run({"optimize", model(), "-o", folder_ / "absent" / "fast.pt"}), 2);
  EXPECT_EQ(optimize({"--method", "absent"}), 2);
  x_ = "randn:4x5";
  EXPECT_EQ(optimize(), 1);
  EXPECT_FALSE(said("at fault"));
  EXPECT_FALSE(fs::exists(fast()));
}

TEST(Progress, OfOneLongStepIsRepeatedInALog) {
  std::ostringstream out;
  std::ostringstream err;
  {
    graphs::driver::Console console(out, err, false, std::chrono::milliseconds(1));
    console.progress("waiting");
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  }
  EXPECT_TRUE(err.str().starts_with("hotops: waiting\nhotops: waiting\n")) << err.str();
  EXPECT_EQ(out.str(), "");
}

}  // namespace
}  // namespace hotops::testing

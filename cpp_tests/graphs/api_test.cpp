// The graphs library as a C++ program uses it. graphs/tests covers the files that Python writes.
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <mutex>
#include <set>

#include "cpp_tests/devices.h"
#include "graphs/common/atomic_file.h"
#include "hotops/bench.h"
#include "hotops/inspect.h"
#include "hotops/model.h"
#include "hotops/optimize.h"
#include "hotops/outputs.h"
#include "hotops/tensor_files.h"

namespace hotops::graphs {
namespace {

namespace fs = std::filesystem;

struct Folder {
  Folder() { fs::create_directory(path); }
  ~Folder() { fs::remove_all(path); }
  const fs::path path = fs::temp_directory_path() / ("hotops-api-" + std::to_string(::getpid()));
};

fs::path save_model(const Folder& folder) {
  torch::jit::Module module("Example");
  module.register_parameter("w", at::tensor({1.0F, 2.0F, 3.0F}), /*is_buffer=*/false);
  module.define("def forward(self, x, dim: int = 0):\n  return (x * self.w).cumsum(dim)\n");
  optimize(module);  // Now it calls our operator.
  module.save(folder.path / "model.pt");
  return folder.path / "model.pt";
}

HOTOPS_DEVICE_SUITE(GraphsApi);

TEST_P(GraphsApi, RunsASavedModelAndWritesItsResultInEachFormat) {
  const Folder folder;
  const Model model(save_model(folder), {.device = device()});
  const c10::IValue result = model(model.bind({{"ones:3"}}));
  EXPECT_EQ(result.toTensor().device().type(), device().type());
  for (const char* name : {"y.npy", "y.npz", "y.safetensors", "y.pt"}) {
    write_tensor_file(folder.path / name, result);
    const std::vector<Output> outputs = flatten(read_tensor_file(folder.path / name));
    ASSERT_EQ(outputs.size(), 1) << name;
    EXPECT_TRUE(outputs[0].value.toTensor().equal(at::tensor({1.0F, 3.0F, 6.0F}))) << name;
  }
  EXPECT_THROW(model.bind({}), InputError);
  EXPECT_THROW(model(model.bind({{"ones:4"}})), ModelError);
}

TEST_P(GraphsApi, OneModelServesSeveralThreadsFromItsFirstCallOn) {
  const Folder folder;
  const Model model(save_model(folder), {.device = device()});
  const Call call = [&] {
    const int64_t rows = client_index() + 1;  // So that the executor sees several shapes at once.
    const at::Tensor x = at::ones({rows, 3}, model.device()).mul(rows);
    EXPECT_EQ(model({x, 1}).toTensor()[-1][2].item<int>(), 6 * rows);
    if (rows == 1) {
      EXPECT_THROW(model({x, 2}), ModelError);
    }
  };
  const TimingOptions options{.warmup = 5, .iterations = 20, .clients = 8};
  EXPECT_EQ(time_calls({call}, model.device(), options).at(0).iterations, 160);
}

TEST_P(GraphsApi, ClientsHaveTheirOwnStreamsAndTheCallersModes) {
  const c10::InferenceMode inference;
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  std::vector<c10::StreamId> streams(3);
  const Call call = [&] {
    EXPECT_TRUE(c10::InferenceMode::is_enabled());
    EXPECT_FALSE(torch::jit::getGraphExecutorOptimize());
    const c10::Device used = at::ones({1}, device()).device();
    streams.at(client_index()) = c10::impl::VirtualGuardImpl(used.type()).getStream(used).id();
  };
  time_calls({call}, device(), {.warmup = 1, .iterations = 1, .clients = 3});
  EXPECT_EQ(std::set(streams.begin(), streams.end()).size(), device().is_cpu() ? 1 : 3);
}

TEST(Timing, GivesEachCallAllClientsInTurn) {
  std::mutex mutex;
  std::string order;
  const auto noting = [&](char name) {
    return [&, name] {
      const std::scoped_lock lock(mutex);
      order += name;
    };
  };
  time_calls({noting('a'), noting('b')}, at::kCPU, {.warmup = 0, .iterations = 1, .clients = 3});
  EXPECT_EQ(order, "abbbaa");
  EXPECT_GE(time_calls({[] {}}, at::kCPU, {.clients = 2}).at(0).iterations, 20);
}

TEST(Timing, StopsAllClientsWhenOneThrows) {
  const Call call = [] {
    if (client_index() == 1) throw ModelError("no");
  };
  for (const int64_t warmup : {int64_t{0}, INT64_MAX}) {
    EXPECT_THROW(time_calls({call}, at::kCPU, {warmup, INT64_MAX, nullptr, 3}), ModelError);
  }
  for (const int64_t clients : {int64_t{0}, kMostClients + 1}) {
    EXPECT_THROW(time_calls({call}, at::kCPU, {.clients = clients}), InputError);
  }
}

TEST_P(GraphsApi, TimingLeavesTheDeviceIdle) {
  const at::Tensor x = at::ones({1 << 22}, device());
  c10::Event done(device().type());
  const Call call = [&] {
    for (int i = 0; i < 20; ++i) x.cumsum(0);
    if (x.is_cuda()) done.record(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(x.device()));
  };
  EXPECT_GT(time_calls({call}, device(), {.warmup = 0, .iterations = 1})[0].median_ms, 0);
  EXPECT_TRUE(done.query());
}

TEST(Timing, WarmsUpThenAlternatesWhichCallGoesFirst) {
  std::string order;
  const auto latencies = time_calls({[&] { order += 'a'; }, [&] { order += 'b'; }}, at::kCPU,
                                    {.warmup = 1, .iterations = 3});
  EXPECT_EQ(order, "ababbaab");
  EXPECT_EQ(latencies.at(1).iterations, 3);
}

TEST(Profiling, SurvivesACallThatThrows) {
  EXPECT_THROW(profile_call([] { throw ModelError("no"); }, at::kCPU), ModelError);
  EXPECT_EQ(profile_call([] { at::ones({1000}); }, at::kCPU).peak_bytes, 4000);
}

TEST(Profiling, CountsOutermostOperatorsAndTheirRoutes) {
  const Call call = [] {
    RECORD_USER_SCOPE("outer");
    for (int i = 0; i < 2; ++i) {
      RECORD_FUNCTION("hotops::scan/cpu", std::vector<c10::IValue>());
      at::ones({1});
    }
  };
  const std::vector<OperatorCost> costs = profile_call(call, at::kCPU).operators;
  ASSERT_EQ(costs.size(), 1);
  EXPECT_EQ(costs[0].name, "outer");
  EXPECT_EQ(costs[0].calls, 1);
  EXPECT_EQ(costs[0].routes, std::vector<std::string>{"hotops::scan/cpu"});
}

TEST(Inspecting, ListsMethodsParametersAndOperators) {
  const Folder folder;
  const ModelInfo info = inspect(save_model(folder));
  EXPECT_EQ(info.methods.at("forward"), "forward(x: Tensor, dim: int=0) -> Tensor");
  EXPECT_EQ(info.parameters.at(0).name, "w");
  EXPECT_EQ(info.operators.at("hotops::masked_cumsum"), 1);
}

TEST_P(GraphsApi, ComparesFiniteElementsAndReportsTheRest) {
  const auto mismatch = [](const c10::IValue& result, const c10::IValue& reference) {
    return compare(result, reference).at(0).mismatch;
  };
  const auto floats = [](c10::ArrayRef<float> values) { return at::tensor(values).to(device()); };
  const Difference near = compare(floats({3, 5, NAN, INFINITY}), floats({3, 4, NAN, INFINITY}))[0];
  EXPECT_EQ(near.mismatch, "");
  EXPECT_EQ(near.max_error, 1);
  EXPECT_EQ(near.max_reference, 4);
  EXPECT_DOUBLE_EQ(near.relative_error, 0.2);
  EXPECT_EQ(mismatch(floats({NAN, INFINITY, 1}), floats({1, -INFINITY, 1})),
            "NaN or infinity differs at 2 of 3 elements");
  EXPECT_EQ(mismatch((int64_t{1} << 60) + 1, int64_t{1} << 60), "other integers at 1 of 1 element");
  EXPECT_EQ(mismatch(floats({1}).to(at::kHalf), floats({1})),
            "a tensor of float16[1] instead of a tensor of float32[1]");
  EXPECT_EQ(mismatch("a", "b"), "the string 'a' instead of the string 'b'");
  EXPECT_EQ(mismatch(c10::IValue(), c10::IValue()), "");
  EXPECT_EQ(mismatch(c10::ivalue::Tuple::create(1), 1), "missing");
}

TEST(AtomicFiles, ReplaceTheOldFileOnlyOnCommit) {
  const Folder folder;
  const fs::path path = folder.path / "file";
  const auto content = [](const fs::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  std::ofstream(path) << "old";
  AtomicFile(path).stream() << "abandoned";
  AtomicFile file(path);
  file.stream() << "new";
  EXPECT_EQ(content(file.staged()), "new");
  EXPECT_EQ(content(path), "old");
  file.commit();
  EXPECT_EQ(content(path), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path), {}), 1);
}

}  // namespace
}  // namespace hotops::graphs

// CUDA graphs, each with a private pool in torch's allocator. at::cuda::CUDAGraph is not used: it
// takes over the default generator, so that other threads cannot draw during a capture, and after a
// failed one it leaves that generator and the allocator in capture mode.
#include <ATen/cuda/MemPool.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <mutex>

#include "graphs/replay/backend.h"
#include "graphs/replay/cublas_workspaces.h"

namespace hotops::graphs::replay {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

/// Captures share a stream, and the allocator cannot return a pool's memory during one.
std::mutex capture_mutex;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// One of our own, since anyone may hold a stream of torch's pool. Needs `capture_mutex`.
cudaStream_t capture_stream(c10::DeviceIndex device) {
  static std::map<c10::DeviceIndex, cudaStream_t> streams;
  cudaStream_t& stream = streams[device];
  if (!stream) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

/// From torch 2.13, the allocator is told of a capture apart from its pool.
void mark_capture(auto& pools, [[maybe_unused]] c10::DeviceIndex device,
                  [[maybe_unused]] bool begins) {
  if constexpr (requires { pools.markCaptureBegin(device); }) {
    begins ? pools.markCaptureBegin(device) : pools.markCaptureEnd(device);
  }
}

using GraphHandle = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

/// In the thread-local mode, a call that waits for the GPU fails in this thread, and in no other.
GraphHandle record_kernels(c10::cuda::CUDAStream stream, c10::function_ref<void()> work) {
  cudaGraph_t graph = nullptr;
  cudaError_t status = cudaSuccess;
  {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    mark_capture(*allocator::get(), stream.device_index(), true);
    const auto end = c10::make_scope_exit([&, exceptions = std::uncaught_exceptions()] {
      status = cudaStreamEndCapture(stream, &graph);
      mark_capture(*allocator::get(), stream.device_index(), false);
      if (graph && std::uncaught_exceptions() > exceptions) cudaGraphDestroy(graph);
    });
    work();
  }
  check(status);
  return {graph, cudaGraphDestroy};
}

bool is_host_memory(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address));
  return attributes.type != cudaMemoryTypeDevice;
}

/// CUDA captures an asynchronous copy with its host address, which is stale by the first launch.
void check_leaves_host_alone(cudaGraph_t graph) {
  size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count));
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type));
    if (type == cudaGraphNodeTypeHost) throw Obstacle("the model queues a function of the host");
    if (type != cudaGraphNodeTypeMemcpy) continue;
    cudaMemcpy3DParms copy{};
    check(cudaGraphMemcpyNodeGetParams(node, &copy));
    if (is_host_memory(copy.srcPtr.ptr) || is_host_memory(copy.dstPtr.ptr)) {
      throw Obstacle("the model copies between the host and the GPU");
    }
  }
}

class CudaGraph final : public Graph {
 public:
  explicit CudaGraph(c10::DeviceIndex device) : device_(device) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  ~CudaGraph() override {
    if (finished_) cudaEventSynchronize(finished_);
    if (finished_) cudaEventDestroy(finished_);
    if (executable_) cudaGraphExecDestroy(executable_);
    arguments.clear();
    result = {};
    if (!has_pool_) return;
    try {
      const std::scoped_lock lock(capture_mutex);
      allocator::releasePool(device_, pool_);
      allocator::emptyCache(pool_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Somebody else is capturing. The allocator frees the pool when it next runs short.
    }
  }

  void capture(c10::function_ref<Arguments()> make_arguments, const Function& call) {
    const std::scoped_lock lock(capture_mutex);
    const c10::cuda::CUDAGuard on_device(device_);
    const auto stream = c10::cuda::getStreamFromExternal(capture_stream(device_), device_);
    const c10::cuda::CUDAStreamGuard on_stream(stream);
    drop_cublas_workspaces(stream);  // None is left. This throws now if it would throw below.
    allocator::beginAllocateToPool(device_, pool_,
                                   [ours = stream.stream()](cudaStream_t s) { return s == ours; });
    has_pool_ = true;
    const auto end = c10::make_scope_exit([&] {
      drop_cublas_workspaces(stream);  // Their memory stays in the pool, for this graph alone.
      allocator::endAllocateToPool(device_, pool_);
    });
    arguments = make_arguments();
    check(cudaStreamSynchronize(stream));
    const GraphHandle graph = record_kernels(stream, [&] { result = call(arguments); });
    check_leaves_host_alone(graph.get());
    check(cudaGraphInstantiateWithFlags(&executable_, graph.get(), 0));
    check(cudaEventCreateWithFlags(&finished_, cudaEventDisableTiming));
    for (const auto& segment : allocator::get()->snapshot(pool_).segments) {
      if (segment.owner_private_pool_id == pool_) bytes += static_cast<int64_t>(segment.total_size);
    }
  }

  void launch(c10::function_ref<void()> before, c10::function_ref<void()> after) override {
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device_);
    const std::scoped_lock lock(mutex_);
    // Also on what seems the same stream: one handle may stand for a stream of each thread.
    check(cudaStreamWaitEvent(stream, finished_));
    last_stream_ = stream;
    const auto record = c10::make_scope_exit([&] { cudaEventRecord(finished_, stream); });
    before();
    check(cudaGraphLaunch(executable_, stream));
    after();
  }

  bool is_busy() const override {
    return last_stream_ != c10::cuda::getCurrentCUDAStream(device_).stream() &&
           cudaEventQuery(finished_) == cudaErrorNotReady;
  }

 private:
  c10::DeviceIndex device_;
  c10::MempoolId_t pool_ = at::cuda::MemPool::graph_pool_handle();
  bool has_pool_ = false;
  cudaGraphExec_t executable_ = nullptr;
  cudaEvent_t finished_ = nullptr;  // Follows the latest launch, and the copies after it.
  std::atomic<cudaStream_t> last_stream_ = nullptr;
  std::mutex mutex_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(c10::DeviceIndex device) : device_(device) {}

  void check_usable() const override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(device_), &status);
    if (status != cudaStreamCaptureStatusNone) throw Obstacle("the caller is capturing a graph");
  }

  std::unique_ptr<Graph> capture(c10::function_ref<Arguments()> make_arguments,
                                 const Function& call) const override {
    auto graph = std::make_unique<CudaGraph>(device_);
    graph->capture(make_arguments, call);
    return graph;
  }

 private:
  c10::DeviceIndex device_;
};

}  // namespace

std::shared_ptr<const Backend> cuda_backend(c10::DeviceIndex device) {
  if (allocator::get()->name() != "native" || !allocator::isEnabled()) {
    throw Obstacle("torch's own caching allocator is replaced or switched off");
  }
  return std::make_shared<CudaBackend>(device);
}

}  // namespace hotops::graphs::replay

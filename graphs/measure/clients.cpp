#include "graphs/measure/clients.h"

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "graphs/common/text.h"

namespace hotops::graphs {
namespace {

using Clock = std::chrono::steady_clock;

thread_local int64_t this_client = 0;

double ms_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double, std::milli>(end - start).count();
}

/// What torch keeps for each thread, such as the grad mode, as the constructing thread has it.
class ThreadSettings {
 public:
  void adopt() const {
    at::init_num_threads();
    at::ThreadLocalState::setThreadLocalState(modes_);
    torch::jit::setGraphExecutorOptimize(optimizes_graphs_);
  }

 private:
  at::ThreadLocalState modes_;
  bool optimizes_graphs_ = torch::jit::getGraphExecutorOptimize();
};

/// The first exception of any thread.
class FirstFailure {
 public:
  template <typename Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (...) {
      if (!happened_.exchange(true)) error_ = std::current_exception();
    }
  }
  bool happened() const { return happened_; }
  /// For when the threads have ended.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<bool> happened_ = false;
  std::exception_ptr error_;
};

struct ClientLog {
  std::vector<double> warmup_ms;
  std::vector<double> timed_ms;
  Clock::time_point start;
  Clock::time_point end;
};

/// Waits for the client's own stream alone, since the device is never idle.
double time_on_stream(const Call& call, const std::optional<c10::Stream>& stream) {
  const c10::OptionalStreamGuard guard(stream);
  const Clock::time_point start = Clock::now();
  call();
  if (stream) stream->synchronize();
  return ms_between(start, Clock::now());
}

void add_logs(const std::vector<ClientLog>& logs, CallTimes& times) {
  Clock::time_point start = Clock::time_point::max(), end = Clock::time_point::min();
  for (const ClientLog& log : logs) {
    std::ranges::copy(log.warmup_ms, std::back_inserter(times.warmup_ms));
    std::ranges::copy(log.timed_ms, std::back_inserter(times.timed_ms));
    if (log.timed_ms.empty()) continue;
    start = std::min(start, log.start);
    end = std::max(end, log.end);
  }
  times.elapsed_ms += ms_between(start, end);
}

}  // namespace

int64_t client_index() { return this_client; }

void check_clients(int64_t count, c10::Device device) {
  const int64_t most = device.is_cpu() ? kMostClients : kMostGpuClients;
  if (count >= 1 && count <= most) return;
  refuse("the number of clients on ", device, " must be from 1 to ", most, ", not ", count);
}

Clients::Clients(int64_t count, c10::Device device) {
  check_clients(count, device);
  streams_.resize(count);
  if (device.is_cpu()) return;
  const c10::impl::VirtualGuardImpl backend(device.type());
  for (auto& stream : streams_) stream = backend.getStreamFromGlobalPool(device);
}

void Clients::time(const Call& call, int64_t warmup, const Stint& stint, CallTimes& times) const {
  const ThreadSettings settings;
  FirstFailure failure;
  std::latch all_warm(std::ssize(streams_));
  // The clients share one count, so that all stay busy to the end though some are faster.
  std::atomic<int64_t> calls_begun = 0;
  std::vector<ClientLog> logs(streams_.size());

  const auto client = [&](int64_t index) {
    this_client = index;
    ClientLog& log = logs[index];
    failure.attempt([&] {
      settings.adopt();
      while (std::ssize(log.warmup_ms) < warmup && !failure.happened()) {
        log.warmup_ms.push_back(time_on_stream(call, streams_[index]));
      }
    });
    all_warm.arrive_and_wait();
    failure.attempt([&] {
      log.start = log.end = Clock::now();
      while (!failure.happened()) {
        const bool is_late = ms_between(log.start, log.end) >= stint.ms;
        if (calls_begun++ >= (is_late ? stint.fewest_calls : stint.most_calls)) break;
        log.timed_ms.push_back(time_on_stream(call, streams_[index]));
        log.end = Clock::now();
      }
    });
  };

  std::vector<std::jthread> threads;
  failure.attempt([&] {
    while (threads.size() < logs.size()) threads.emplace_back(client, std::ssize(threads));
  });
  all_warm.count_down(std::ssize(logs) - std::ssize(threads));  // Those that could not start.
  threads.clear();
  failure.rethrow();
  add_logs(logs, times);
}

}  // namespace hotops::graphs

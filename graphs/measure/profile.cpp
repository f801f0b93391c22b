// Profiles one call with PyTorch's profiler, which sees operators, GPU kernels and allocations.
#include <kineto/ActivityType.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "graphs/common/atomic_file.h"
#include "graphs/measure/routes.h"
#include "graphs/model/runtime.h"
#include "hotops/bench.h"

namespace hotops::graphs {
namespace {

namespace profiler = torch::autograd::profiler;
using Event = profiler::KinetoEvent;
using Activity = libkineto::ActivityType;

Activity activity(const Event& event) { return static_cast<Activity>(event.activityType()); }

bool is_allocation(const Event& event) { return event.name() == "[memory]"; }

bool is_kernel(const Event& event) {
  return activity(event) == Activity::CONCURRENT_KERNEL ||
         activity(event) == Activity::GPU_MEMCPY || activity(event) == Activity::GPU_MEMSET;
}

/// An operator or a named range, but not one of the model's own methods, nor a package's whole run.
bool is_operator(const Event& event) {
  return (activity(event) == Activity::CPU_OP || activity(event) == Activity::USER_ANNOTATION) &&
         static_cast<at::RecordScope>(event.scope()) != at::RecordScope::TORCHSCRIPT_FUNCTION &&
         !event.name().starts_with("AOTIModelContainerRunner::");
}

double milliseconds(const Event& event) { return static_cast<double>(event.durationNs()) / 1e6; }

/// The events of one call, by their start; of two that start together, the outer one is first.
std::vector<Event> record_events(const Call& call, c10::Device device) {
  using torch::profiler::impl::ActivityType;
  std::set activities = {ActivityType::CPU};
  if (device.is_cuda()) activities.insert(ActivityType::CUDA);
  const torch::profiler::impl::ProfilerConfig config(torch::profiler::impl::ProfilerState::KINETO,
                                                     /*report_input_shapes=*/false,
                                                     /*profile_memory=*/true);
  synchronize(device);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  try {
    call();
    synchronize(device);
  } catch (...) {
    profiler::disableProfiler();
    throw;
  }
  std::vector<Event> events = profiler::disableProfiler()->events();
  std::ranges::stable_sort(events, {}, [](const Event& event) {
    return std::pair(event.startNs(), -static_cast<int64_t>(event.durationNs()));
  });
  return events;
}

int64_t peak_bytes(const std::vector<Event>& events, c10::Device device) {
  int64_t held = 0, peak = 0;
  for (const Event& event : events) {
    if (is_allocation(event) && event.deviceType() == device.type()) held += event.nBytes();
    peak = std::max(peak, held);
  }
  return peak;
}

class Costs {
 public:
  /// Counts one more call under the event's name.
  OperatorCost* count(const Event& event) {
    OperatorCost& cost = costs_.try_emplace(event.name(), OperatorCost{event.name()}).first->second;
    ++cost.calls;
    return &cost;
  }

  std::vector<OperatorCost> costliest_first() const {
    std::vector<OperatorCost> sorted;
    sorted.reserve(costs_.size());
    for (const auto& [name, cost] : costs_) sorted.push_back(cost);
    std::ranges::stable_sort(sorted, std::greater(), [](const OperatorCost& cost) {
      return std::pair(cost.device_ms, cost.host_ms);
    });
    return sorted;
  }

 private:
  std::map<std::string, OperatorCost> costs_;
};

/// A range that later events may lie inside.
struct OpenRange {
  uint64_t end_ns = 0;
  OperatorCost* cost = nullptr;
};

std::vector<OperatorCost> operator_costs(const std::vector<Event>& events) {
  Costs costs;
  std::map<uint64_t, OpenRange> outermost_by_thread;
  std::map<uint64_t, OperatorCost*> by_correlation;
  for (const Event& event : events) {
    if (!is_operator(event)) continue;
    OpenRange& outer = outermost_by_thread[event.startThreadId()];
    if (event.startNs() >= outer.end_ns) {
      outer = {event.startNs() + event.durationNs(), costs.count(event)};
      outer.cost->host_ms += milliseconds(event);
    }
    std::vector<std::string>& routes = outer.cost->routes;
    if (is_route(event.name()) && std::ranges::count(routes, event.name()) == 0) {
      routes.push_back(event.name());
    }
    by_correlation[event.correlationId()] = outer.cost;
  }
  for (const Event& event : events) {
    if (!is_kernel(event)) continue;
    // A package launches its own kernels outside any operator.
    const auto launcher = by_correlation.find(event.linkedCorrelationId());
    (launcher == by_correlation.end() ? costs.count(event) : launcher->second)->device_ms +=
        milliseconds(event);
  }
  return costs.costliest_first();
}

std::vector<OperatorCost> route_costs(const std::vector<Event>& events) {
  Costs costs;
  std::map<uint64_t, std::vector<OpenRange>> routes_by_thread;  // the innermost last
  std::map<uint64_t, OperatorCost*> by_correlation;
  for (const Event& event : events) {
    if (!is_operator(event)) continue;
    std::vector<OpenRange>& open = routes_by_thread[event.startThreadId()];
    while (!open.empty() && event.startNs() >= open.back().end_ns) open.pop_back();
    if (is_route(event.name())) {
      if (!open.empty()) open.back().cost->host_ms -= milliseconds(event);
      open.push_back({event.startNs() + event.durationNs(), costs.count(event)});
      open.back().cost->host_ms += milliseconds(event);
    }
    if (!open.empty()) by_correlation[event.correlationId()] = open.back().cost;
  }
  for (const Event& event : events) {
    if (!is_kernel(event)) continue;
    const auto launcher = by_correlation.find(event.linkedCorrelationId());
    if (launcher != by_correlation.end()) launcher->second->device_ms += milliseconds(event);
  }
  return costs.costliest_first();
}

/// Chrome's trace format. The profiler's own writer neither escapes names nor reports a full disk.
void write_trace(const std::vector<Event>& events, std::ostream& out) {
  using nlohmann::json;
  const auto process = [](const Event& e) { return e.deviceType() == at::kCPU ? 1 : 2; };
  json records = json::array();
  std::map<int, int64_t> held;
  for (const Event& event : events) {
    json record = {{"pid", process(event)},
                   {"ts", static_cast<double>(event.startNs() - events[0].startNs()) / 1e3}};
    if (is_allocation(event)) {
      const json bytes = {{"bytes", held[process(event)] += event.nBytes()}};
      record.update({{"ph", "C"}, {"name", "tensor memory"}, {"args", bytes}});
    } else if (event.deviceType() == at::kCPU || is_kernel(event)) {
      record.update({{"ph", "X"},
                     {"name", event.name()},
                     {"tid", event.deviceResourceId()},
                     {"dur", milliseconds(event) * 1e3}});
    } else {
      continue;
    }
    records.push_back(std::move(record));
  }
  for (const auto& [pid, name] : {std::pair(1, "CPU"), std::pair(2, "GPU")}) {
    records.push_back(
        {{"ph", "M"}, {"name", "process_name"}, {"pid", pid}, {"args", {{"name", name}}}});
  }
  out << json{{"traceEvents", records}}.dump(-1, ' ', false, json::error_handler_t::replace)
      << '\n';
}

}  // namespace

Profile profile_call(const Call& call, c10::Device device,
                     const std::optional<std::filesystem::path>& trace) {
  const std::vector<Event> events = record_events(call, device);
  if (trace) {
    AtomicFile file(*trace);
    write_trace(events, file.stream());
    file.commit();
  }
  return {peak_bytes(events, device), operator_costs(events), route_costs(events)};
}

}  // namespace hotops::graphs

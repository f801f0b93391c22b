// hotops bench: latency, memory and the costliest operators of one model, or of two side by side.
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>

#include "graphs/driver/command.h"

namespace hotops::graphs::driver {
namespace {

constexpr size_t kOperatorsShown = 8;

struct Measured {
  std::filesystem::path path;
  Latency latency;
  Profile profile;
};

std::string ms(double value) {
  return (value < 999 ? rounded(value) : c10::str(std::lround(value))) + " ms";
}

Json measured_json(const Measured& measured) {
  Json operators = Json::array();
  for (const OperatorCost& cost : measured.profile.operators) {
    operators.push_back({{"name", cost.name},
                         {"routes", cost.routes},
                         {"calls", cost.calls},
                         {"host_ms", cost.host_ms},
                         {"device_ms", cost.device_ms}});
  }
  return {{"model", measured.path.string()},
          {"latency", to_json(measured.latency)},
          {"peak_bytes", measured.profile.peak_bytes},
          {"operators", operators}};
}

void print_operators(const std::vector<OperatorCost>& costs, Console& console) {
  if (costs.empty()) return;
  // Where the driver forbids profiling, there are no GPU times.
  const bool on_device = costs[0].device_ms > 0;
  const auto time = on_device ? &OperatorCost::device_ms : &OperatorCost::host_ms;
  double total = 0;
  for (const OperatorCost& cost : costs) total += cost.*time;
  Table rows = {{"operator", "calls", on_device ? "GPU time" : "CPU time", "share", ""}};
  for (size_t i = 0; i < std::min(costs.size(), kOperatorsShown); ++i) {
    const OperatorCost& cost = costs[i];
    rows.push_back({cost.name.substr(0, 60), c10::str(cost.calls), ms(cost.*time),
                    c10::str(std::lround(100 * cost.*time / total), "%"),
                    c10::Join(", ", cost.routes)});
  }
  console.table(rows);
}

void print_measured(const Measured& measured, Console& console) {
  const Latency& latency = measured.latency;
  console.line(measured.path.string());
  console.line("  median ", ms(latency.median_ms), "  min ", ms(latency.min_ms), "  p90 ",
               ms(latency.p90_ms), "  p99 ", ms(latency.p99_ms), "  over ",
               counted(latency.iterations, "call"));
  console.line("  peak memory ", byte_size(measured.profile.peak_bytes),
               " above the model and its inputs");
  print_operators(measured.profile.operators, console);
}

}  // namespace

int bench_command(const Options& options, Console& console) {
  if (options.trace) {
    check_output(*options.trace, options.model);
    check_output(*options.trace, options.against.value_or(options.model));
  }
  const Job job(options.model, options, console);
  const c10::Device device = job.model().device();
  std::vector<Call> calls = {job.call()};
  std::optional<Job> other;
  std::vector<Difference> differences;
  if (options.against) {
    Options same_device = options;
    same_device.model_options.device = device;
    calls.push_back(other.emplace(*options.against, same_device, console).call());
    console.progress("comparing");
    differences = compare(job.run(), other->run());
  }
  const std::vector<Latency> latencies = time_calls(calls, device, options.timing);
  // Profiling comes last, because it leaves later GPU launches slower.
  console.progress("profiling");
  std::vector<Measured> measured = {
      {options.model, latencies[0], profile_call(calls[0], device, options.trace)}};
  if (other) measured.push_back({*options.against, latencies[1], profile_call(calls[1], device)});
  const double speedup = latencies.back().median_ms / latencies[0].median_ms;

  if (options.json) {
    Json json = measured_json(measured[0]);
    json.update({{"method", options.model_options.method},
                 {"device", device.str()},
                 {"threads", at::get_num_threads()}});
    if (other) {
      json.update({{"against", measured_json(measured[1])},
                   {"speedup", speedup},
                   {"differences", to_json(differences)}});
    }
    console.json(json);
  } else {
    console.line("on ", device,
                 device.is_cpu() ? ", " + counted(at::get_num_threads(), "thread") : "");
    for (const Measured& one : measured) print_measured(one, console);
    if (other) console.line("speed-up ", rounded(speedup), "x");
    print_differences(differences, console);
  }
  const auto unlike =
      std::ranges::find_if(differences, [](const auto& d) { return !d.mismatch.empty(); });
  if (unlike == differences.end()) return 0;
  console.error(c10::str("the models disagree in ", unlike->name, ": ", unlike->mismatch));
  return 1;
}

}  // namespace hotops::graphs::driver

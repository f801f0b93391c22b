#include "graphs/driver/bench_clients.h"

#include <ATen/Context.h>

#include "graphs/driver/latency_report.h"

namespace hotops::graphs::driver {

ClientJobs::ClientJobs(const Model& model, const std::filesystem::path& path,
                       const Options& options) {
  const auto bind = [&] {
    at::manual_seed(options.seed);
    return model.bind(options.inputs);
  };
  changed_state_ = model.changed_state(bind());
  ModelOptions for_one_client = options.model_options;
  for_one_client.runners = 1;
  for (int64_t client = 0; client < options.clients.value(); ++client) {
    models_.push_back(client == 0 || changed_state_.empty() ? model : Model(path, for_one_client));
    arguments_.push_back(bind());
  }
}

Call ClientJobs::call() const {
  return [this] { models_[client_index()](arguments_[client_index()]); };
}

Json to_json(const ClientsReport& report) {
  return {{"count", report.count},
          {"calls_per_second", report.latency.calls_per_second},
          {"latency", to_json(report.latency)},
          {"changed_state", report.changed_state}};
}

void print_clients(const ClientsReport& report, Console& console) {
  const Latency& latency = report.latency;
  console.line("  ", counted(report.count, "client"), ": ", plain(latency.calls_per_second),
               " calls/s  median ", duration(latency.median_ms), "  p90 ", duration(latency.p90_ms),
               "  p99 ", duration(latency.p99_ms), "  max ", duration(latency.max_ms), "  over ",
               counted(latency.iterations, "call"));
  if (report.changed_state.empty()) return;
  console.line("  each client has its own copy of the model, which changes ",
               listing(report.changed_state));
}

}  // namespace hotops::graphs::driver

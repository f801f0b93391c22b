#include "graphs/driver/command.h"

#include <ATen/Context.h>

#include "graphs/common/atomic_file.h"

namespace hotops::graphs::driver {
namespace {

struct IdleCode {
  EvalMode mode;
  const char* field;
  const char* words;
};

constexpr IdleCode kIdleCode[] = {
    {EvalMode::kNeverRuns, "never_run", "never run in eval mode"},
    {EvalMode::kBypassed, "bypassed", "bypassed in eval mode, by PyTorch's fused kernel"}};

Model load_with_progress(const std::filesystem::path& path, const Options& options,
                         Console& console) {
  console.progress("loading " + path.filename().string());
  return Model(path, options.model_options);
}

}  // namespace

Job::Job(const std::filesystem::path& path, const Options& options, Console& console)
    : model_(load_with_progress(path, options, console)), seed_(options.seed) {
  for (const std::string& warning : model_.warnings()) console.warn(warning);
  console.progress("reading the inputs");
  at::manual_seed(seed_);
  arguments_ = model_.bind(options.inputs);
  console.clear_progress();
}

c10::IValue Job::run() const {
  // Not the generators' seed, or a model's noise would equal its input.
  at::manual_seed(seed_ + 1);
  return model_(arguments_);
}

Call Job::call() const {
  return [this] { model_(arguments_); };
}

void check_output(const std::filesystem::path& output, const std::filesystem::path& model) {
  std::error_code error;
  if (std::filesystem::equivalent(output, model, error)) {
    refuse(output.string(), ": is the model, which writing would destroy; choose another name");
  }
  const AtomicFile trial(output);
}

Json to_json(const Latency& latency) {
  return {{"iterations", latency.iterations}, {"median_ms", latency.median_ms},
          {"mean_ms", latency.mean_ms},       {"min_ms", latency.min_ms},
          {"p90_ms", latency.p90_ms},         {"p99_ms", latency.p99_ms},
          {"max_ms", latency.max_ms}};
}

Json to_json(const std::vector<Difference>& differences) {
  Json list = Json::array();
  for (const Difference& d : differences) {
    list.push_back({{"name", d.name},
                    {"mismatch", d.mismatch.empty() ? Json() : Json(d.mismatch)},
                    {"max_error", d.max_error},
                    {"relative_error", d.relative_error}});
  }
  return list;
}

Json rewrites_json(const OptimizeReport& report) {
  Json list = Json::array();
  for (const Rewrite& r : report.rewrites) {
    list.push_back({{"pass", r.pass}, {"pattern", r.pattern}, {"count", r.count}});
    for (const IdleCode& idle : kIdleCode) {
      if (const int64_t count = count_places(report, r, idle.mode)) list.back()[idle.field] = count;
    }
  }
  return list;
}

void print_rewrites(const OptimizeReport& report, Console& console) {
  Table rows;
  for (const Rewrite& r : report.rewrites) {
    rows.push_back({r.pass, c10::str(r.count), r.pattern});
    for (const IdleCode& idle : kIdleCode) {
      const int64_t count = count_places(report, r, idle.mode);
      if (count > 0) rows.back().push_back(c10::str("(", count, " ", idle.words, ")"));
    }
  }
  console.table(rows);
  for (const std::string& note : report.notes) console.line("  note: ", note);
}

void print_differences(const std::vector<Difference>& differences, Console& console) {
  Table rows;
  for (const Difference& d : differences) {
    std::string text = d.mismatch;
    if (d.max_error > 0) {
      text += c10::str(text.empty() ? "" : "; ", "relative error ", rounded(d.relative_error, 2),
                       ", largest ", rounded(d.max_error, 2));
    }
    rows.push_back({d.name, text.empty() ? "identical" : text});
  }
  console.table(rows);
}

}  // namespace hotops::graphs::driver

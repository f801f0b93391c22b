// hotops inspect: what a model file holds, and what it needs.
#include "hotops/inspect.h"

#include <c10/util/accumulate.h>

#include <algorithm>

#include "graphs/common/values.h"
#include "graphs/driver/command.h"

namespace hotops::graphs::driver {
namespace {

constexpr size_t kWeightsShown = 20;

Json weights_json(const std::vector<Weight>& weights) {
  Json list = Json::array();
  for (const Weight& weight : weights) {
    list.push_back(
        {{"name", weight.name}, {"dtype", dtype_name(weight.dtype)}, {"shape", weight.shape}});
  }
  return list;
}

Json info_json(const ModelInfo& info) {
  Json optimized, rewrites;
  if (info.optimized) {
    optimized = {{"version", info.optimized->version}, {"passes", info.optimized->passes}};
  }
  if (info.rewrites) rewrites = rewrites_json(*info.rewrites);
  return {{"format", info.format},
          {"methods", info.methods},
          {"parameters", weights_json(info.parameters)},
          {"buffers", weights_json(info.buffers)},
          {"constants", weights_json(info.constants)},
          {"operators", info.operators},
          {"training_only", info.training_only},
          {"missing", info.missing},
          {"optimized", optimized},
          {"rewrites", rewrites}};
}

void print_weights(const char* title, const std::vector<Weight>& weights, Console& console) {
  uint64_t values = 0, bytes = 0;
  Table rows;
  for (const Weight& weight : weights) {
    const uint64_t count = c10::multiply_integers(weight.shape);
    values += count;
    bytes += count * c10::elementSize(weight.dtype);
    if (rows.size() < kWeightsShown) {
      rows.push_back({weight.name, describe(weight.dtype, weight.shape)});
    }
  }
  console.line(title, ": ", counted(weights.size(), "tensor"), ", ", counted(values, "value"), ", ",
               byte_size(bytes));
  console.table(rows);
  if (rows.size() < weights.size()) {
    console.line("  and ", weights.size() - rows.size(), " more, which --json lists");
  }
}

void print_operator_counts(const ModelInfo& info, Console& console) {
  std::vector<std::pair<std::string, int64_t>> counts(info.operators.begin(), info.operators.end());
  std::ranges::stable_sort(counts, std::greater(), [](const auto& count) { return count.second; });
  Table rows;
  for (const auto& [name, count] : counts) {
    rows.push_back({name, c10::str(count)});
    const auto unused = info.training_only.find(name);
    if (unused == info.training_only.end()) continue;
    rows.back().push_back(c10::str("(", unused->second, " never run in eval mode)"));
  }
  console.line("operators:", rows.empty() ? " none" : "");
  console.table(rows);
}

void print_info(const ModelInfo& info, Console& console) {
  console.line("format: ", info.format);
  if (info.optimized) {
    console.line("optimized: by hotops ", info.optimized->version, ", with the passes ",
                 listing(info.optimized->passes));
  }
  console.line("methods:");
  for (const auto& [name, signature] : info.methods) console.line("  ", signature);
  const bool frozen = info.parameters.empty() && !info.constants.empty();
  if (info.format == "torchscript" && !frozen)
    print_weights("parameters", info.parameters, console);
  if (!info.buffers.empty()) print_weights("buffers", info.buffers, console);
  if (!info.constants.empty()) print_weights("constants", info.constants, console);
  print_operator_counts(info, console);
  if (!info.missing.empty()) console.line("missing; add their libraries with --load:");
  for (const std::string& name : info.missing) console.line("  ", name);
  if (!info.rewrites) return;
  console.line("optimize would rewrite:", info.rewrites->rewrites.empty() ? " nothing" : "");
  print_rewrites(*info.rewrites, console);
}

}  // namespace

int inspect_command(const Options& options, Console& console) {
  console.progress("reading " + options.model.filename().string());
  const ModelInfo info = inspect(options.model);
  options.json ? console.json(info_json(info)) : print_info(info, console);
  return 0;
}

}  // namespace hotops::graphs::driver

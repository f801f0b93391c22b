#include "hotops/optimize.h"

#include <algorithm>

#include "graphs/common/text.h"
#include "graphs/passes/engine/plan.h"

namespace hotops::graphs {
namespace {

passes::Passes passes_named(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(pass_names(), name) > 0) continue;
    refuse("unknown pass '", name, "'; the passes are ", listing(pass_names()));
  }
  return c10::filter(passes::all_passes(), [&](const passes::Pass* pass) {
    return std::ranges::count(names, pass->name) > 0;
  });
}

}  // namespace

const std::vector<std::string>& pass_names() {
  static const std::vector<std::string> kNames =
      c10::fmap(passes::all_passes(), [](const passes::Pass* pass) { return pass->name; });
  return kNames;
}

OptimizeReport optimize(torch::jit::Module& module, const std::vector<std::string>& passes) {
  return optimize(module, passes, SIZE_MAX);
}

OptimizeReport optimize(torch::jit::Module& module, const std::vector<std::string>& passes,
                        size_t limit) {
  const passes::Plan plan(module, passes_named(passes), limit);
  OptimizeReport report = plan.report();
  plan.carry_out();
  return report;
}

OptimizeReport find_rewrites(const torch::jit::Module& module,
                             const std::vector<std::string>& passes) {
  return passes::Plan(module, passes_named(passes)).report();
}

std::string describe(const RewritePlace& place) {
  return c10::str('"', place.pattern, "\" of the ", place.pass, " pass, in ", place.function,
                  place.module.empty() ? "" : " (" + place.module + ")",
                  place.source.empty() ? "" : " at " + place.source);
}

int64_t count_places(const OptimizeReport& report, const Rewrite& rewrite, EvalMode mode) {
  return std::ranges::count_if(report.places, [&](const RewritePlace& place) {
    return place.pass == rewrite.pass && place.pattern == rewrite.pattern &&
           place.eval_mode == mode;
  });
}

}  // namespace hotops::graphs

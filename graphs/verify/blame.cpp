#include "graphs/verify/blame.h"

#include <torch/csrc/jit/api/module.h>

#include <algorithm>

#include "graphs/common/text.h"

namespace hotops::graphs::verification {

Blame find_fault(const ModelSource& original, Reference& reference,
                 const std::optional<std::string>& value) {
  const VerifyOptions& options = *reference.conditions().options;
  const std::vector<RewritePlace> places =
      find_rewrites(original.load(at::kCPU), options.passes).places;

  const auto is_right_after = [&](size_t rewrites) {
    tell(options, c10::str("looking for the fault: trying ", rewrites, " of ",
                           counted(places.size(), "rewrite")));
    torch::jit::Module partial = original.load(at::kCPU);
    optimize(partial, options.passes, rewrites);
    try {
      const Trial trial(partial, reference.conditions());
      return !value || std::ranges::count(reference.judge(trial, value), Verdict::kDiffers,
                                          &Judgement::verdict) == 0;
    } catch (const std::runtime_error&) {
      return false;
    }
  };
  size_t fewest = 0, most = places.size() + 1;  // The first wrong count lies in [fewest, most].
  while (fewest < most) {
    const size_t middle = fewest + (most - fewest) / 2;
    if (is_right_after(middle)) {
      fewest = middle + 1;
    } else {
      most = middle;
    }
  }
  if (fewest == 0) return {{}, "no pass is at fault: merely saving the model again causes it"};
  if (fewest > places.size()) {
    return {{}, "no pass is at fault: the original with all its rewrites passes"};
  }
  const RewritePlace& place = places[fewest - 1];
  return {place, c10::str("the pass at fault is ", place.pass,
                          ", and the first rewrite that shows it is ", describe(place))};
}

}  // namespace hotops::graphs::verification

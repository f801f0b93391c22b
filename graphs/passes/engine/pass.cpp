#include "graphs/passes/engine/pass.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace hotops::graphs::passes {
namespace {

Passes& registry() {
  static Passes passes;
  return passes;
}

}  // namespace

const Passes& all_passes() { return registry(); }

RegisteredPass::RegisteredPass(Pass pass) : pass_(std::move(pass)) {
  registry().push_back(&pass_);
  std::ranges::sort(registry(), {}, [](const Pass* p) { return std::tie(p->order, p->name); });
}

}  // namespace hotops::graphs::passes

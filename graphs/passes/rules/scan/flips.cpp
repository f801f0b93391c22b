#include "graphs/passes/rules/scan/flips.h"

namespace hotops::graphs::passes::scan {
namespace {

/// Matches a list that holds the scan's dim alone.
bool is_scanned_dim(Value* list, Match& match) {
  if (!match.memory->is_unchanging(list)) return false;
  const std::optional<int64_t> dim = torch::jit::constant_as<int64_t>(match["dim"]);
  if (const std::optional<c10::IValue> dims = torch::jit::toIValue(list)) {
    return dim && dims->toIntVector() == std::vector{*dim};
  }
  const Node* node = list->node();
  return node->kind() == prim::ListConstruct && node->inputs().size() == 1 &&
         (node->input() == match["dim"] ||
          (dim && torch::jit::constant_as<int64_t>(node->input()) == dim));
}

}  // namespace

Pattern between_flips(Pattern (*scan_of)(const Pattern&), const Pattern& input) {
  const Pattern scan = scan_of(op(aten::flip, {input, named("dims", any())}));
  return [pattern = op(aten::flip, {scan, is_scanned_dim})](Value* value, Match& match) {
    return pattern(value, match) && is_scanned_dim(match["dims"], match) &&
           constant(false)(match["reverse"], match);
  };
}

}  // namespace hotops::graphs::passes::scan

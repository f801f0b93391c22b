#include "graphs/passes/engine/memory.h"

#include <algorithm>
#include <utility>

#include "graphs/passes/engine/effects.h"

namespace hotops::graphs::passes {
namespace {

enum SharedRegion : size_t {
  kOutside,    // Arguments, attributes and constants: a caller may pass one tensor twice.
  kLists,      // Every container that holds no tensor, such as a shape.
  kImmutable,  // Numbers, strings and None.
  kSharedRegions
};

bool only_reads(const torch::jit::Use& use) {
  const c10::FunctionSchema* schema = use.user->maybeSchema();
  return schema && use.offset < schema->arguments().size() &&
         !schema->arguments()[use.offset].alias_info() &&
         std::ranges::count(written_inputs(use.user), use.user->input(use.offset)) == 0;
}

/// The outermost loop around the node, or else the node itself.
const Node* outermost_loop_or_self(const Node* node) {
  const Node* found = node;
  for (; node; node = node->owningBlock()->owningNode()) {
    if (node->kind() == prim::Loop) found = node;
  }
  return found;
}

}  // namespace

Memory::Memory(Graph& graph) {
  for (size_t i = 0; i < kSharedRegions; ++i) regions_.push_back({.parent = i, .escapes = true});
  for (const Value* input : graph.inputs()) {
    if (holds_tensors(*input->type())) merge(region_of(input), kOutside);
  }
  Position position = 0;
  for (Node* node : nodes_in(*graph.block())) record(node, position += 2);
  for (const Value* output : graph.outputs()) {
    const size_t region = region_of(output);
    regions_[region].escapes = true;
  }
}

bool Memory::may_alias(const Value* a, const Value* b) const {
  return region_of(a) == region_of(b);
}

bool Memory::can_move(const Node* node, const Node* place, std::span<Node* const> ignored) const {
  const Position begin = std::min(positions_.at(node), positions_.at(place));
  const Position end = std::max(positions_.at(node), positions_.at(place));
  const auto is_ignored = [&](Position position) {
    return std::ranges::any_of(ignored, [&](Node* n) { return positions_.at(n) == position; });
  };
  const auto lies_between = [&](const std::set<Position>& positions) {
    return !std::all_of(positions.lower_bound(begin), positions.lower_bound(end), is_ignored);
  };
  return !lies_between(barriers_) && std::ranges::none_of(node->inputs(), [&](const Value* input) {
    const size_t region = region_of(input);
    return lies_between(regions_[region].writes);
  });
}

bool Memory::is_written_from(const Value* value, const Node* node) const {
  const size_t region = region_of(value);
  const std::set<Position>& writes = regions_[region].writes;
  return !writes.empty() && *writes.rbegin() >= positions_.at(outermost_loop_or_self(node));
}

bool Memory::is_only_read_here(const Value* value) const {
  const size_t region = region_of(value);
  return !regions_[region].escapes && regions_[region].writes.empty();
}

bool Memory::is_unchanging(const Value* value) const {
  // Remembered, since one constant may serve every layer of a model.
  const auto [entry, is_new] = unchanging_.try_emplace(value->unique());
  if (is_new) entry->second = std::ranges::all_of(value->uses(), only_reads);
  return entry->second;
}

void Memory::add(Node* node, const Node* place) { record(node, (positions_.at(place) - 1) | 1); }

void Memory::remove(Node* node) {
  const Position position = positions_.at(node);
  for (const Value* input : written_inputs(node)) {
    const size_t region = region_of(input);
    // Added nodes share their positions, so another may write at an odd one.
    if (position % 2 == 0) regions_[region].writes.erase(position);
  }
  positions_.erase(node);
}

void Memory::replace(const Value* old, const Value* fresh) {
  merge(region_of(old), region_of(fresh));
}

void Memory::record(Node* node, Position position) {
  positions_[node] = position;
  if (is_barrier(node)) barriers_.insert(position);

  const std::vector<Value*> linked = linked_values(node);
  for (const Value* value : linked) merge(region_of(value), region_of(linked.front()));
  if (!linked.empty() && (node->kind() == prim::Constant || runs_unknown_code(node))) {
    merge(region_of(linked.front()), kOutside);
  }
  for (const Value* input : written_inputs(node)) {
    const size_t region = region_of(input);
    regions_[region].writes.insert(position);
  }
}

size_t Memory::region_of(const Value* value) const {
  const c10::Type& type = *value->type();
  if (!holds_tensors(type)) return type.containedTypes().empty() ? kImmutable : kLists;
  const size_t region = kSharedRegions + value->unique();
  while (regions_.size() <= region) regions_.push_back({.parent = regions_.size()});
  return root_of(region);
}

size_t Memory::root_of(size_t region) const {
  while (regions_[region].parent != region) region = regions_[region].parent;
  return region;
}

void Memory::merge(size_t a, size_t b) {
  a = root_of(a);
  b = root_of(b);
  if (a == b) return;
  // The smaller goes into the larger, which keeps the chains of parents short.
  if (regions_[a].size < regions_[b].size) std::swap(a, b);
  regions_[b].parent = a;
  regions_[a].size += regions_[b].size;
  regions_[a].escapes |= regions_[b].escapes;
  regions_[a].writes.merge(regions_[b].writes);
}

}  // namespace hotops::graphs::passes

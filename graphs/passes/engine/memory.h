// Which values of a graph may share memory, and where that memory is written.
//
// Values that may share memory are in one region, and each region knows the positions of the nodes
// that write to it. One walk over the graph finds the regions, and a rewrite updates only its own,
// so a model takes time in proportion to its size. libtorch's AliasDb would have to be built anew
// after each rewrite, and believes every schema.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "graphs/passes/engine/ir.h"

namespace hotops::graphs::passes {

class Memory {
 public:
  /// A graph that this one forks needs a Memory of its own.
  explicit Memory(Graph& graph);

  bool may_alias(const Value* a, const Value* b) const;

  /// Whether `node` computes the same just before `place`, earlier or later in its block: no
  /// barrier lies between the two, and no write to its inputs but those of `ignored`.
  bool can_move(const Node* node, const Node* place, std::span<Node* const> ignored) const;

  /// Whether the value may be written by `node` or after it, in a later round of a loop too.
  bool is_written_from(const Value* value, const Node* node) const;

  /// Whether the value is never written, and no code outside the graph can reach it.
  bool is_only_read_here(const Value* value) const;

  /// Whether a constant or a new list goes only to operators that neither write to it nor pass it
  /// on. A trace can write to a tensor that it captured, which is then a constant in name only.
  bool is_unchanging(const Value* value) const;

  /// Keep the above true while the graph changes: `node` has been put just before `place`; `node`
  /// is about to be destroyed; `fresh` takes over the uses of `old`.
  void add(Node* node, const Node* place);
  void remove(Node* node);
  void replace(const Value* old, const Value* fresh);

 private:
  /// Grows in program order. The graph's nodes have even ones, and added nodes those in between.
  using Position = int64_t;

  struct Region {
    size_t parent;  ///< The region that this one was merged into, or itself.
    size_t size = 1;
    bool escapes = false;
    std::set<Position> writes = {};
  };

  void record(Node* node, Position position);
  size_t region_of(const Value* value) const;
  size_t root_of(size_t region) const;
  void merge(size_t a, size_t b);

  mutable std::vector<Region> regions_;  // A value gets its region when it is first asked about.
  std::unordered_map<const Node*, Position> positions_;
  std::set<Position> barriers_;
  mutable std::unordered_map<size_t, bool> unchanging_;  // by Value::unique
};

}  // namespace hotops::graphs::passes

// What the passes share about TorchScript's graphs.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/jit/ir/ir.h>

#include <optional>
#include <string>
#include <vector>

namespace hotops::graphs::passes {

using c10::Symbol;
using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;
namespace aten = c10::aten;
namespace prim = c10::prim;

/// The kind of the nodes that call `hotops::NAME`.
Symbol ours(const std::string& name);
bool is_ours(const Node* node);

bool is_tensor(const Value* value);

/// Whether the node is a dropout of any kind, with the inputs (x, p, train).
bool is_dropout(const Node* node);

/// The nodes of a block in program order, each followed by those of its nested blocks.
std::vector<Node*> nodes_in(Block& block);

/// These nodes, and then those of their nested blocks.
std::vector<Node*> with_nested(std::vector<Node*> nodes);

/// `nodes_in` for a whole graph, and for the graphs that it forks.
std::vector<Node*> all_nodes(Graph& graph);

/// The one node that uses more of the value than its sizes, or null.
Node* only_reader(const Value* value);

/// The values that inherit some property, such as a layout. Nothing where that cannot be told.
using Heirs = std::optional<std::vector<const Value*>>;

/// `values`, and all that inherit from them: the result of an `if` from what a branch returns, and
/// whatever `heirs_of` gives for any other use. To keep the time linear, it gives up past `most`
/// values, or as many uses of one.
Heirs with_heirs(std::vector<const Value*> values, size_t most,
                 c10::function_ref<Heirs(const torch::jit::Use&)> heirs_of);

/// Which input of an operator has this name in its schema.
size_t index_of_input(const Node* node, const std::string& name);

/// Inserts a call of `kind` that has the inputs of `node`, and as many results.
Value* insert_same_call(Symbol kind, Node* node);

/// Inserts a call like `node`, with the arguments of these names changed.
Value* insert_changed_call(Node* node, const std::vector<torch::jit::NamedValue>& changes);

/// Inserts a cast of `x` to the dtype that it has after arithmetic with `number`. For a floating
/// `x` that is a no-op, but a graph does not tell its dtypes.
Value* insert_promotion(Value* x, Value* number);

/// libtorch saves a whole float from 1e10 up without its decimal point, so that it loads as an int.
/// This spells each such constant as `float(10000000000)`.
void protect_large_floats(Graph& graph);

/// Whether the node is of that kind, and has so many inputs.
inline bool is_call(const Node* node, Symbol kind, size_t inputs) {
  return node->kind() == kind && node->inputs().size() == inputs;
}

}  // namespace hotops::graphs::passes

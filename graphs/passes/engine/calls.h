// Which functions a model consists of, and how they call one another.
#pragma once

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>

#include <functional>
#include <memory>
#include <vector>

#include "graphs/passes/engine/ir.h"

namespace hotops::graphs::passes {

using torch::jit::GraphFunction;

/// Null unless the node is a call whose target is known, and is written in TorchScript.
GraphFunction* callee_of(Node* node);

/// The module's own functions that are written in TorchScript.
std::vector<GraphFunction*> methods_and_hooks(const torch::jit::Module& module);

/// `function` and all that it calls, directly or not. Each comes after those that it calls.
std::vector<GraphFunction*> functions_of(GraphFunction& function);

/// The same for every method and hook of a model and of its submodules.
std::vector<GraphFunction*> functions_of(const torch::jit::Module& model);

/// Loading a model drops the writes that AliasDb finds unread, and so one that is read only through
/// an undeclared alias. Such a write is safe while its tensor goes into a call or a list.
bool loses_a_write_when_loaded(Graph& graph);

/// A copy of `graph` with each call replaced by the body that `body_of` gives, unless that is null,
/// and with the branches that this decides, such as `if inplace`, folded away. Null if there is no
/// such call, or if that could lose a write.
std::shared_ptr<Graph> inline_calls(Graph& graph,
                                    const std::function<Graph*(GraphFunction*)>& body_of);

/// Gives `function` a new body, and makes it forget the plans that it made if it has run.
void replace_body(GraphFunction& function, std::shared_ptr<Graph> body);

}  // namespace hotops::graphs::passes

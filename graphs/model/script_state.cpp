#include "graphs/model/script_state.h"

#include <optional>

#include "graphs/measure/fingerprints.h"

namespace hotops::graphs {
namespace {

using torch::jit::Node;

/// Whether the node's result is its first input, a view of it, or an element of it.
bool passes_on_first_input(const Node* node) {
  if (node->kind() == c10::prim::unchecked_cast) return true;
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema && !node->inputs().empty() && schema->returns().size() == 1 &&
         schema->returns()[0].alias_info() && schema->arguments()[0].alias_info();
}

/// The name of the part of the model that `value` refers to, if it is one.
std::optional<std::string> state_name(const torch::jit::Value* value) {
  while (passes_on_first_input(value->node())) value = value->node()->input(0);
  const Node* node = value->node();
  if (value == node->owningGraph()->inputs()[0]) return kState;
  if (node->kind() == c10::prim::Constant) return "a constant in its code";
  if (node->kind() != c10::prim::GetAttr) return std::nullopt;
  const std::optional<std::string> owner = state_name(node->input());
  return owner ? std::optional(*owner + "." + node->s(c10::attr::name)) : std::nullopt;
}

}  // namespace

std::set<std::string> written_state(const std::vector<Node*>& nodes) {
  std::set<std::string> names;
  for (const Node* node : nodes) {
    if (node->kind() == c10::prim::SetAttr) {
      const std::optional<std::string> owner = state_name(node->input(0));
      if (owner) names.insert(*owner + "." + node->s(c10::attr::name));
    }
    const c10::FunctionSchema* schema = node->maybeSchema();
    for (size_t i = 0; schema && i < schema->arguments().size(); ++i) {
      const c10::AliasInfo* alias = schema->arguments()[i].alias_info();
      if (!alias || !alias->isWrite()) continue;
      if (const auto name = state_name(node->input(i))) names.insert(*name);
    }
  }
  return names;
}

}  // namespace hotops::graphs

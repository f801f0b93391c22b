#include "graphs/model/call_spec.h"

#include "graphs/common/json.h"
#include "graphs/common/text.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

using Tree = CallSpec::Tree;

Tree parse_tree(const c10::IValue& json) {
  const c10::IValue type = member(json, "type"), context = member(json, "context");
  if (!type.isString()) return {};
  Tree tree{type.toStringRef() == "builtins.list" ? Tree::Kind::kList : Tree::Kind::kTuple};
  for (const auto& child : entries(member(json, "children_spec"))) {
    tree.children.push_back(parse_tree(child.second));
  }
  // Dictionaries, and classes such as transformers' outputs, list their keys in the context.
  if (context.isString() && context.toStringRef().starts_with('[')) {
    const std::vector<c10::IValue> keys = parse_json(context.toStringRef()).toListRef().vec();
    if (keys.size() == tree.children.size() && std::ranges::none_of(keys, is_container)) {
      tree.kind = Tree::Kind::kDict;
      tree.keys = keys;
    }
  }
  return tree;
}

Tree parse_versioned_tree(std::string_view text) {
  const auto parts = entries(parse_json(text));
  if (parts.size() != 2) refuse("damaged: the package does not describe its arguments");
  return parse_tree(parts[1].second);
}

/// A dictionary has fixed keys in a fixed order, which makes it a named tuple.
c10::TypePtr type_of(const Tree& tree, const c10::TypePtr& leaf) {
  if (tree.kind == Tree::Kind::kLeaf) return leaf;
  std::vector<c10::TypePtr> types;
  std::vector<std::string> names;
  types.reserve(tree.children.size());
  names.reserve(tree.keys.size());
  for (const Tree& child : tree.children) types.push_back(type_of(child, leaf));
  for (const c10::IValue& key : tree.keys) names.push_back(key_text(key));
  return tree.kind == Tree::Kind::kDict
             ? c10::TupleType::createNamed(c10::QualifiedName("Dict"), names, types)
             : c10::TupleType::create(types);
}

void append_tensors(const Tree& tree, const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) tensors.push_back(value.toTensor());
  const auto items = elements(value);
  for (size_t i = 0; i < tree.children.size(); ++i) {
    const bool by_key = !items && tree.kind == Tree::Kind::kDict;
    append_tensors(tree.children[i],
                   by_key ? value.toGenericDict().at(tree.keys[i]) : items.value().at(i), tensors);
  }
}

c10::IValue build_result(const Tree& tree, const std::vector<at::Tensor>& tensors, size_t& next) {
  if (tree.kind == Tree::Kind::kLeaf) {
    const at::Tensor& tensor = tensors.at(next++);
    return tensor.defined() ? c10::IValue(tensor) : c10::IValue();
  }
  auto items = any_list();
  for (const Tree& child : tree.children) items.push_back(build_result(child, tensors, next));
  if (tree.kind == Tree::Kind::kList) return items;
  if (tree.kind == Tree::Kind::kTuple) return c10::ivalue::Tuple::create(items.vec());
  auto dict = any_dict();
  for (size_t i = 0; i < items.size(); ++i) dict.insert(tree.keys[i], items.get(i));
  return dict;
}

}  // namespace

CallSpec::CallSpec(std::string_view inputs, std::string_view outputs)
    : parameters_{Tree::Kind::kDict}, result_(parse_versioned_tree(outputs)) {
  for (const Tree& group : parse_versioned_tree(inputs).children) {  // (args, kwargs)
    for (size_t i = 0; i < group.children.size(); ++i) {
      parameters_.children.push_back(group.children[i]);
      parameters_.keys.push_back(group.keys.empty() ? c10::str("arg", i) : group.keys[i]);
    }
  }
}

std::optional<CallSpec> CallSpec::from_source(std::string_view code) {
  const std::string_view inputs = between(code, "in_spec_ = R\"(", ")\";");
  const std::string_view outputs = between(code, "out_spec_ = R\"(", ")\";");
  return inputs.empty() || outputs.empty() ? std::nullopt
                                           : std::optional(CallSpec(inputs, outputs));
}

c10::FunctionSchema CallSpec::signature(const std::string& name) const {
  std::vector<c10::Argument> arguments;
  arguments.reserve(parameters_.children.size());
  for (size_t i = 0; i < parameters_.children.size(); ++i) {
    arguments.emplace_back(key_text(parameters_.keys[i]),
                           type_of(parameters_.children[i], c10::OptionalType::ofTensor()));
  }
  return {name, "", arguments, {c10::Argument("", type_of(result_, c10::TensorType::get()))}};
}

std::vector<at::Tensor> CallSpec::flat_inputs(const Arguments& arguments) const {
  std::vector<at::Tensor> tensors;
  for (size_t i = 0; i < arguments.size(); ++i) {
    append_tensors(parameters_.children.at(i), arguments[i], tensors);
  }
  return tensors;
}

c10::IValue CallSpec::result(const std::vector<at::Tensor>& flat_outputs) const {
  size_t next = 0;
  return build_result(result_, flat_outputs, next);
}

}  // namespace hotops::graphs

#include "graphs/passes/engine/effects.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_set>

namespace hotops::graphs::passes {
namespace {

bool declares_alias(const c10::Argument& argument) { return argument.alias_info() != nullptr; }

/// Whether a norm is known to use its running statistics, and so to leave them as they are.
bool keeps_statistics(const Node* node, const c10::FunctionSchema& schema) {
  return std::ranges::any_of(std::array{"training", "use_input_stats"}, [&](const char* name) {
    const std::optional<int> index = schema.argumentIndexWithName(name);
    return index && torch::jit::constant_as<bool>(node->input(*index)) == false;
  });
}

/// Whether the argument is state that stock operators update though their schemas do not say so,
/// as each of the many forms of batch norm does.
bool is_undeclared_state(const Node* node, const c10::FunctionSchema& schema, size_t index) {
  const std::string& name = schema.arguments()[index].name();
  if (name == "running_mean" || name == "running_var") return !keeps_statistics(node, schema);
  return name == "dropout_state" || name == "noise";
}

/// PyTorch's private operators promise nothing: `_no_grad_embedding_renorm_` and `_copy_from` write
/// with no word in their schemas. Names such as `__getitem__` are Python's, and not private.
bool is_private(const Node* node) {
  const std::string_view name = node->kind().toUnqualString();
  return node->kind().is_aten() && name.starts_with("_") && !name.starts_with("__");
}

/// Whether the node gives one tensor, and its schema says which input that is a view of.
bool declares_its_base(const Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (!schema || schema->is_vararg() || schema->returns().size() != 1) return false;
  const c10::AliasInfo* alias = schema->returns()[0].alias_info();
  return alias && !alias->isWildcardBefore() && is_tensor(node->output()) &&
         node->kind() != aten::set_ && !runs_unknown_code(node);
}

/// Whether the node raises an error, or is a branch that touches no tensor and has no other effect,
/// as the check of `p` in `F.dropout` is.
bool at_most_raises(const Node* node) {
  if (node->kind() != prim::If) return node->kind() == prim::RaiseException;
  const auto has_tensors = [](const Value* value) { return holds_tensors(*value->type()); };
  for (const Block* block : node->blocks()) {
    for (const Node* inner : block->nodes()) {
      if (is_barrier(inner) || std::ranges::any_of(inner->inputs(), has_tensors) ||
          std::ranges::any_of(inner->outputs(), has_tensors)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

bool holds_tensors(const c10::Type& type) {
  using enum c10::TypeKind;
  switch (type.kind()) {
    case BoolType:
    case IntType:
    case FloatType:
    case ComplexType:
    case NumberType:
    case StringType:
    case NoneType:
    case DeviceObjType:
    case FunctionType:
      return false;
    default:
      return type.is_module() || type.containedTypes().empty() ||
             std::ranges::any_of(type.containedTypes(),
                                 [](const c10::TypePtr& part) { return holds_tensors(*part); });
  }
}

bool allocates(const Node* node) {
  static const std::unordered_set<Symbol> kStock = {aten::linear,
                                                    aten::matmul,
                                                    aten::mm,
                                                    aten::addmm,
                                                    aten::bmm,
                                                    aten::conv1d,
                                                    aten::conv2d,
                                                    aten::conv3d,
                                                    aten::_convolution,
                                                    aten::_convolution_mode,
                                                    aten::batch_norm,
                                                    aten::layer_norm,
                                                    aten::rms_norm,
                                                    aten::group_norm,
                                                    aten::add,
                                                    aten::sub,
                                                    aten::mul,
                                                    aten::div,
                                                    aten::neg,
                                                    aten::exp,
                                                    aten::tanh,
                                                    aten::sigmoid,
                                                    aten::relu,
                                                    aten::gelu,
                                                    aten::silu,
                                                    aten::cumsum,
                                                    aten::clone,
                                                    aten::cat,
                                                    aten::ones_like,
                                                    aten::empty_like,
                                                    aten::zeros_like,
                                                    aten::baddbmm,
                                                    aten::softmax,
                                                    aten::scaled_dot_product_attention,
                                                    aten::_native_multi_head_attention,
                                                    aten::_transformer_encoder_layer_fwd};
  if (!kStock.contains(node->kind()) && !is_ours(node)) return false;
  // The stock names also stand for `out=` forms, and for operators that join lists of tensors.
  return std::ranges::none_of(node->schema().returns(), declares_alias) &&
         std::ranges::all_of(node->outputs(), is_tensor);
}

bool runs_unknown_code(const Node* node) {
  const Symbol kind = node->kind();
  if (kind == prim::Print || kind == prim::SetAttr) return false;
  return node->hasSideEffects() || node->hasAttribute(c10::attr::Subgraph) ||
         !(kind.is_aten() || kind.is_prim() || is_ours(node));
}

std::vector<Value*> written_inputs(Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const bool may_write_any = runs_unknown_code(node) || (is_private(node) && !allocates(node));
  const auto is_written = [&](size_t i) {
    if (may_write_any && holds_tensors(*node->input(i)->type())) return true;
    if (!schema || i >= schema->arguments().size()) return false;
    const c10::AliasInfo* alias = schema->arguments()[i].alias_info();
    return (alias && alias->isWrite()) ||
           (node->kind().is_aten() && is_undeclared_state(node, *schema, i));
  };
  std::vector<Value*> written;
  for (size_t i = 0; i < node->inputs().size(); ++i) {
    if (is_written(i) && !node->input(i)->mustBeNone()) written.push_back(node->input(i));
  }
  return written;
}

std::vector<Value*> linked_values(Node* node) {
  if (allocates(node)) return {};
  std::vector<Value*> linked = node->outputs().vec();
  const bool declared = declares_its_base(node);
  for (size_t i = 0; i < node->inputs().size(); ++i) {
    if (!declared || declares_alias(node->schema().arguments()[i])) {
      linked.push_back(node->input(i));
    }
  }
  // This also follows a value from one round of a loop into the next.
  for (Block* block : node->blocks()) {
    linked.insert(linked.end(), block->inputs().begin(), block->inputs().end());
    linked.insert(linked.end(), block->outputs().begin(), block->outputs().end());
  }
  // A shape holds no tensor, and would tie together all that was made from it.
  std::erase_if(linked, [](const Value* value) {
    return value->mustBeNone() || !holds_tensors(*value->type());
  });
  return linked;
}

bool is_barrier(const Node* node) {
  if (at_most_raises(node)) return false;
  return node->hasSideEffects() || !node->blocks().empty() ||
         node->hasAttribute(c10::attr::Subgraph);
}

}  // namespace hotops::graphs::passes

#include "graphs/passes/rules/attention/spellings.h"

#include <algorithm>

namespace hotops::graphs::passes::attention {
namespace {

using torch::jit::constant_as;

bool names_fp32(const Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const std::optional<int> index = schema ? schema->argumentIndexWithName("dtype") : std::nullopt;
  return index && torch::jit::toIValue(node->input(*index)) == c10::IValue(at::kFloat);
}

bool makes_contiguous(const Node* node) {
  return node && is_call(node, aten::contiguous, 2) &&
         constant_as<int64_t>(node->input(1)) == static_cast<int64_t>(at::MemoryFormat::Contiguous);
}

}  // namespace

bool is_call(const Node* node, Symbol kind, Symbol in_place, size_t inputs) {
  return is_call(node, kind, inputs) || is_call(node, in_place, inputs);
}

bool is_einsum(const Node* node) {
  static const Symbol kOurs = ours("einsum");
  return node->kind() == kOurs || (is_call(node, aten::einsum, 3) && node->input(2)->mustBeNone());
}

std::optional<std::pair<int64_t, int64_t>> swapped_dims(const Node* node) {
  if (!is_call(node, aten::transpose, 3) || node->input(1)->type() != c10::IntType::get()) {
    return std::nullopt;
  }
  const auto first = constant_as<int64_t>(node->input(1));
  const auto second = constant_as<int64_t>(node->input(2));
  if (!first || !second) return std::nullopt;
  return std::pair(std::min(*first, *second), std::max(*first, *second));
}

bool is_repeated(const Value* value, const Match& match) {
  const Node* node = value->node();
  return is_call(node, aten::reshape, 2) && node->input(0)->node()->kind() == aten::expand &&
         length_of(node->input(1), match) == 4;
}

std::optional<double> fill_value(Value* value, const Match& match) {
  if (value->type()->kind() != c10::TypeKind::TensorType) {
    const std::optional<c10::Scalar> number = match.number(value);
    return number ? std::optional(number->toDouble()) : std::nullopt;
  }
  // Tracing writes `torch.tensor(c)` as a constant, a `to` and a `detach`.
  bool is_fp32 = false;
  Node* node = value->node();
  while (node->kind() == aten::detach || (node->kind() == aten::to && names_fp32(node))) {
    if (node->output()->uses().size() != 1) return std::nullopt;
    is_fp32 |= node->kind() == aten::to;
    node = node->input(0)->node();
  }
  std::optional<double> number;
  if (is_call(node, aten::full, 6) && names_fp32(node) && length_of(node->input(0), match) == 0 &&
      match.memory->is_unchanging(node->output())) {
    is_fp32 = true;
    if (const auto given = match.number(node->input(1))) number = given->toDouble();
  } else if (node->kind() == prim::Constant) {
    const at::Tensor tensor = constant_as<at::Tensor>(node->output()).value_or(at::Tensor());
    if (!tensor.defined() || tensor.dim() != 0 || !tensor.is_floating_point() ||
        (!match.memory->is_unchanging(node->output()) &&
         match.memory->is_written_from(node->output(), node))) {
      return std::nullopt;
    }
    is_fp32 |= tensor.scalar_type() == at::kFloat;
    number = tensor.item<double>();
  }
  return number && is_fp32 ? std::optional<double>(static_cast<float>(*number)) : std::nullopt;
}

bool has_unseen_strides(Value* result, const Match& match) {
  Node* reader = only_reader(result);
  const bool swaps_heads_and_length =
      reader && (swapped_dims(reader) == std::pair<int64_t, int64_t>(1, 2) ||
                 (is_call(reader, aten::permute, 2) &&
                  is_constant_list(reader->input(1), {0, 2, 1, 3}, match)));
  // An einsum's equation has put the heads in their place already.
  if (swaps_heads_and_length == is_einsum(result->node())) return false;
  if (swaps_heads_and_length) reader = only_reader(reader->output());
  if (makes_contiguous(reader)) return true;
  if (!reader || (reader->kind() != aten::reshape && reader->kind() != aten::flatten)) return false;
  Match scratch = match;
  return makes_contiguous(only_reader(reader->output())) ||
         not_viewed(any())(reader->output(), scratch);
}

}  // namespace hotops::graphs::passes::attention

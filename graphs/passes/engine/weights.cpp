#include "graphs/passes/engine/weights.h"

namespace hotops::graphs::passes {
namespace {

constexpr int64_t kNotAWeight = -1;

int64_t weight_rank(const at::Tensor& tensor) {
  const bool dense_real = tensor.is_floating_point() && tensor.layout() == at::kStrided;
  return dense_real ? tensor.dim() : kNotAWeight;
}

}  // namespace

Weights::Weights(const torch::jit::Module& model) {
  for (const torch::jit::Module& module : model.modules()) {
    for (const auto& [name, tensor] : module.named_parameters(/*recurse=*/false)) {
      const int64_t rank = weight_rank(tensor);
      auto entry = parameter_ranks_.try_emplace({module.type().get(), name}, rank).first;
      if (entry->second != rank) entry->second = kNotAWeight;
    }
  }
}

bool Weights::is_weight(const Value* value, int64_t rank) const {
  const Node* node = value->node();
  if (node->kind() == aten::t) return is_weight(node->input(), rank);
  if (node->kind() == prim::GetAttr) {
    const auto entry =
        parameter_ranks_.find({node->input()->type().get(), node->s(c10::attr::name)});
    return entry != parameter_ranks_.end() && entry->second == rank;
  }
  const std::optional<c10::IValue> constant = torch::jit::toIValue(value);
  return constant && constant->isTensor() && weight_rank(constant->toTensor()) == rank;
}

}  // namespace hotops::graphs::passes

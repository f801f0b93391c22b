#include "graphs/passes/widen.h"

#include "graphs/passes/engine/calls.h"

namespace hotops::graphs::passes {
namespace {

void widen_dtype_argument(Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const std::optional<int> index = schema ? schema->argumentIndexWithName("dtype") : std::nullopt;
  if (!index) return;
  const std::optional<c10::IValue> dtype = torch::jit::toIValue(node->input(*index));
  if (!dtype || !dtype->isInt() || !c10::isFloatingType(dtype->toScalarType())) return;
  const torch::jit::WithInsertPoint before(node);
  node->replaceInput(*index, node->owningGraph()->insertConstant(at::kDouble));
}

}  // namespace

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.is_floating_point() ? tensor.detach().to(at::kDouble) : tensor;
}

void widen_tensors(const c10::IValue& value) {
  value.visit([](const c10::IValue& part) {
    if (part.isTensor() && part.toTensor().defined() && part.toTensor().is_floating_point()) {
      part.toTensor().set_data(widened(part.toTensor()));
    }
    return false;
  });
}

torch::jit::Module widen_model(const torch::jit::Module& model) {
  widen_tensors(model._ivalue());
  for (GraphFunction* function : functions_of(model)) {
    for (Node* node : all_nodes(*function->graph())) {
      if (node->kind() != prim::Constant) {
        widen_dtype_argument(node);
      } else if (const std::optional<c10::IValue> constant = torch::jit::toIValue(node->output())) {
        widen_tensors(*constant);
      }
    }
  }
  return model;
}

}  // namespace hotops::graphs::passes

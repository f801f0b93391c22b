#include "graphs/verify/widen.h"

#include "graphs/passes/engine/calls.h"

namespace hotops::graphs::verification {
namespace {

c10::ScalarType wide_dtype(c10::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return at::kComplexDouble;
  return c10::isFloatingType(dtype) ? at::kDouble : dtype;
}

void widen_dtype_argument(torch::jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const std::optional<int> index = schema ? schema->argumentIndexWithName("dtype") : std::nullopt;
  if (!index) return;
  const std::optional<c10::IValue> dtype = torch::jit::toIValue(node->input(*index));
  if (!dtype || !dtype->isInt()) return;
  const torch::jit::WithInsertPoint before(node);
  node->replaceInput(*index,
                     node->owningGraph()->insertConstant(wide_dtype(dtype->toScalarType())));
}

}  // namespace

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.detach().to(wide_dtype(tensor.scalar_type()));
}

void widen_tensors(const c10::IValue& value) {
  value.visit([](const c10::IValue& part) {
    if (!part.isTensor() || !part.toTensor().defined()) return false;
    const at::Tensor& tensor = part.toTensor();
    if (tensor.scalar_type() != wide_dtype(tensor.scalar_type())) tensor.set_data(widened(tensor));
    return false;
  });
}

torch::jit::Module widen_model(const torch::jit::Module& model) {
  widen_tensors(model._ivalue());
  for (const torch::jit::GraphFunction* function : passes::functions_of(model)) {
    for (torch::jit::Node* node : passes::all_nodes(*function->graph())) {
      if (node->kind() != c10::prim::Constant) {
        widen_dtype_argument(node);
      } else if (const std::optional<c10::IValue> constant = torch::jit::toIValue(node->output())) {
        widen_tensors(*constant);
      }
    }
  }
  return model;
}

}  // namespace hotops::graphs::verification

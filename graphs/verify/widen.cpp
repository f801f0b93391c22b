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

/// Operators such as `ones`, and the division of integers, give float32 whatever their inputs are.
void widen_result(torch::jit::Node* node) {
  if (!node->kind().is_aten() || node->outputs().size() != 1 ||
      node->output()->type()->kind() != c10::TypeKind::TensorType) {
    return;
  }
  torch::jit::Graph& graph = *node->owningGraph();
  torch::jit::Value* result = node->output();
  const torch::jit::use_list uses = result->uses();
  const torch::jit::WithInsertPoint after(node->next());
  // A graph has dtypes as numbers, and float64's is the one after float32's.
  static_assert(static_cast<int>(at::kDouble) == static_cast<int>(at::kFloat) + 1);
  torch::jit::Value* dtype = graph.insert(c10::prim::dtype, {result});
  torch::jit::Value* is_float = graph.insert(c10::aten::eq, {dtype, at::kFloat});
  dtype = graph.insert(c10::aten::add, {dtype, graph.insert(c10::aten::Int, {is_float})});
  torch::jit::Value* wide = graph.insert(c10::aten::to, {result}, {{"dtype", dtype}});
  for (const torch::jit::Use& use : uses) use.user->replaceInput(use.offset, wide);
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
        widen_result(node);
      } else if (const std::optional<c10::IValue> constant = torch::jit::toIValue(node->output())) {
        widen_tensors(*constant);
      }
    }
  }
  return model;
}

}  // namespace hotops::graphs::verification

// Makes one method of a TorchScript module ready for inference.
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <set>

#include "graphs/model/formats.h"
#include "graphs/model/runtime.h"
#include "graphs/model/script.h"
#include "graphs/passes/calls.h"

namespace hotops::graphs {
namespace {

using torch::jit::Node;

/// The position of the operator's argument called `name`, if it has one.
std::optional<size_t> argument_index(const Node* node, const std::string& name) {
  const c10::FunctionSchema* schema = node->kind().is_aten() ? node->maybeSchema() : nullptr;
  return schema ? std::optional<size_t>(schema->argumentIndexWithName(name)) : std::nullopt;
}

std::optional<c10::IValue> constant_argument(const Node* node, const std::string& name) {
  const auto index = argument_index(node, name);
  return index ? torch::jit::toIValue(node->input(*index)) : std::nullopt;
}

/// The device that the code spells out as the place for this operator's result.
std::optional<c10::Device> fixed_device(const Node* node) {
  const auto index = argument_index(node, "device");
  if (!index) return std::nullopt;
  const torch::jit::Value* value = node->input(*index);
  if (value->node()->kind() == c10::aten::device && value->node()->inputs().size() == 1) {
    value = value->node()->input();
  }
  const auto constant = torch::jit::toIValue(value);
  if (constant && constant->isString()) return c10::Device(constant->toStringRef());
  return constant && constant->isDevice() ? std::optional(constant->toDevice()) : std::nullopt;
}

bool makes_sequence_lengths(const Node* node) {
  return std::ranges::any_of(node->output(0)->uses(), [](const torch::jit::Use& use) {
    return use.user->kind() == c10::aten::_pack_padded_sequence && use.offset == 1;
  });
}

/// Tracing writes the device of that day into calls such as `arange` and `to`, and loading moves
/// only tensors. Where the code names a GPU too, its uses of the CPU are deliberate, and stay.
void move_fixed_devices(const std::vector<Node*>& nodes, c10::Device device) {
  std::vector<Node*> on_cpu, on_gpu;
  for (Node* node : nodes) {
    const auto fixed = fixed_device(node);
    if (fixed && fixed->is_cpu() && !makes_sequence_lengths(node)) on_cpu.push_back(node);
    if (fixed && (fixed->is_cuda() || fixed->is_mps() || fixed->is_xpu())) on_gpu.push_back(node);
  }
  for (Node* node : on_gpu.empty() ? on_cpu : on_gpu) {
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(*argument_index(node, "device"),
                       node->owningGraph()->insertConstant(device));
  }
}

/// Tracing turns the 2 in `size // 2` into a tensor, and loading moves it to the GPU, from where
/// each use of the result would have to wait for it.
void keep_numbers_on_host(const std::vector<Node*>& nodes) {
  const std::set<c10::Symbol> arithmetic = {c10::aten::add, c10::aten::sub, c10::aten::mul,
                                            c10::aten::div, c10::aten::floor_divide};
  for (Node* node : nodes) {
    if (!arithmetic.contains(node->kind()) || node->inputs().size() < 2) continue;
    const auto other = torch::jit::toIValue(node->input(1));
    if (!other || !other->isTensor()) continue;
    const at::Tensor& number = other->toTensor();
    const bool from_python = number.dtype() == at::kLong || number.dtype() == at::kDouble;
    if (number.is_cpu() || number.dim() > 0 || !from_python) continue;
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(1, node->owningGraph()->insertConstant(number.cpu()));
  }
}

void adapt_to_device(const torch::jit::Module& module, c10::Device device) {
  std::vector<Node*> nodes;
  for (const torch::jit::GraphFunction* function : passes::functions_of(module)) {
    const std::vector<Node*> more = passes::all_nodes(*function->graph());
    nodes.insert(nodes.end(), more.begin(), more.end());
  }
  move_fixed_devices(nodes, device);
  keep_numbers_on_host(nodes);
}

/// The operators that tracing has fixed in training mode.
std::vector<std::string> stuck_in_training(const std::vector<Node*>& nodes) {
  std::set<std::string> names;
  for (const Node* node : nodes) {
    const auto is = [&](const char* name, const c10::IValue& value) {
      return constant_argument(node, name) == value;
    };
    const bool drops = is("train", true) && !is("p", 0.0) && !is("dropout", 0.0);
    const bool updates = is("training", true) && !is("running_mean", {});
    if (drops || updates) names.insert(node->kind().toQualString());
  }
  return {names.begin(), names.end()};
}

std::optional<c10::ScalarType> weight_dtype(const torch::jit::Module& module,
                                            const std::vector<Node*>& nodes) {
  std::vector<at::Tensor> weights;
  for (const at::Tensor& parameter : module.parameters()) weights.push_back(parameter);
  for (const Node* node : nodes) {  // Freezing turns parameters into constants.
    if (node->kind() != c10::prim::Constant) continue;
    const auto constant = torch::jit::toIValue(node->output());
    if (constant && constant->isTensor()) weights.push_back(constant->toTensor());
  }
  const auto found = std::ranges::find_if(
      weights, [](const at::Tensor& t) { return t.is_floating_point() && t.dim() > 0; });
  return found == weights.end() ? std::nullopt : std::optional(found->scalar_type());
}

}  // namespace

Model::Loaded load_script_method(const Archive& archive, const ModelOptions& options) {
  const c10::Device device = choose_device(options.device);
  const torch::jit::Module module = load_script(archive, device).module;
  const auto method = module.find_method(options.method);
  if (!method) {
    std::vector<std::string> names;
    for (const auto& other : module.get_methods()) names.push_back(other.name());
    refuse_method(options.method, names);
  }
  for (torch::jit::Module part : module.modules()) {
    if (part.type()->hasAttribute("training")) part.setattr("training", false);
  }
  adapt_to_device(module, device);

  const auto graph = inlined_graph(*method);
  const std::vector<Node*> nodes = passes::all_nodes(*graph);
  // Some models differentiate as part of inference, as a force field does to get its forces.
  const bool differentiates = std::ranges::any_of(nodes, [](const Node* node) {
    const std::string_view name = node->kind().toQualString();
    return name == "aten::grad" || name == "aten::backward";
  });
  const auto call = [method = *method, differentiates](const Arguments& arguments) {
    const c10::InferenceMode mode(!differentiates);
    return method(arguments);
  };
  Model::Loaded loaded{method_signature(*method), device, call, weight_dtype(module, nodes)};
  if (const auto stuck = stuck_in_training(nodes); !stuck.empty()) {
    loaded.warnings.push_back(
        c10::str(archive.file().path().string(), ": training mode stays on in ", listing(stuck),
                 ", because tracing fixed it; call model.eval() before torch.jit.trace"));
  }
  return loaded;
}

}  // namespace hotops::graphs

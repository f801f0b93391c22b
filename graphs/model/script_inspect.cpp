// Describes a TorchScript model: from the loaded module if it loads, else from its code and pickle.
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <set>

#include "graphs/arguments/signature.h"
#include "graphs/common/values.h"
#include "graphs/model/formats.h"
#include "graphs/model/script.h"
#include "graphs/model/script_graph.h"
#include "graphs/model/script_methods.h"
#include "graphs/model/script_source.h"
#include "graphs/passes/engine/ir.h"
#include "graphs/tensor_files/pickle.h"

namespace hotops::graphs {
namespace {

Weight weight_of(const std::string& name, const at::Tensor& tensor) {
  return {name, tensor.scalar_type(), tensor.sizes().vec()};
}

/// The module tree with no code behind it: each object's one slot holds its saved state, and
/// tensors have shapes but no data.
c10::IValue unpickle_outline(const Archive& archive, const std::string& record) {
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  const auto resolve = [&](const c10::QualifiedName& name) -> c10::StrongTypePtr {
    const c10::TypePtr any = c10::AnyType::get();
    if (name.qualifiedName().starts_with("List[")) return {unit, c10::ListType::create(any)};
    if (name.qualifiedName().starts_with("Dict[")) return {unit, c10::DictType::create(any, any)};
    return {unit, c10::ClassType::create(name, unit)};
  };
  const auto load_object = [](const c10::StrongTypePtr& type, c10::IValue state) {
    auto object = c10::ivalue::Object::create(type, 1);
    object->setSlot(0, std::move(state));
    return object;
  };
  return unpickle(archive.text(record), resolve, load_object,
                  [](const std::string&) { return c10::GetCPUAllocator()->allocate(0); });
}

class OutlineReader {
 public:
  OutlineReader(const Archive& archive, ModelInfo& info) : archive_(archive), info_(info) {}

  /// Lists the methods down to the first module that has a `forward`.
  void read(const c10::IValue& module, const std::string& prefix = "", int depth = 0,
            bool lists_methods = true) {
    check_nesting(depth);
    const std::string_view code = code_of(*module.toObjectRef().type()->name());
    const auto methods = source::methods(code);
    for (const auto& [name, signature] : methods) {
      const bool listed = lists_methods && (depth == 0 || !name.starts_with("__"));
      if (listed) info_.methods[prefix + name] = prefix + signature;
    }
    lists_methods = lists_methods && !methods.contains("forward");
    for (const std::string& name : source::operator_calls(code)) {
      if (!name.starts_with("prim::")) ++info_.operators[name];
    }
    for (const auto& [key, value] : entries(module.toObjectRef().getSlot(0))) {
      const std::string name = key_text(key);
      if (value.isObject()) read(value, prefix + name + ".", depth + 1, lists_methods);
      if (!value.isTensor()) continue;
      const Weight weight = weight_of(prefix + name, value.toTensor());
      if (source::lists(code, "__parameters__", name)) info_.parameters.push_back(weight);
      if (source::lists(code, "__buffers__", name)) info_.buffers.push_back(weight);
    }
  }

 private:
  std::string_view code_of(const c10::QualifiedName& type) {
    std::string record = type.prefix();
    std::ranges::replace(record, '.', '/');
    record = "code/" + record + ".py";
    if (!files_.contains(record)) {
      files_[record] = archive_.has(record) ? archive_.text(record) : "";
    }
    return source::class_code(files_[record], type.name());
  }

  const Archive& archive_;
  ModelInfo& info_;
  std::map<std::string, std::string> files_;
};

/// Puts a mark before each operator, and counts the marks that leave with training's branches. The
/// operators themselves would not do, since those that merely compute a constant leave too.
void count_operators(std::shared_ptr<torch::jit::Graph> graph, ModelInfo& info) {
  const c10::Symbol mark = c10::Symbol::attr("marks_operator");
  for (torch::jit::Node* node : passes::all_nodes(*graph)) {
    if (node->kind().is_prim()) continue;  // Those are plumbing.
    const std::string name = node->kind().toQualString();
    ++info.operators[name];
    ++info.training_only[name];
    node->owningGraph()->create(c10::prim::Print, 0)->s_(mark, name)->insertBefore(node);
  }
  assume_eval_mode(graph);
  for (const torch::jit::Node* node : passes::all_nodes(*graph)) {
    if (node->hasAttribute(mark)) --info.training_only[node->s(mark)];
  }
  std::erase_if(info.training_only, [](const auto& entry) { return entry.second == 0; });
}

void list_constants(const std::vector<at::Tensor>& tensors, ModelInfo& info) {
  std::set<const c10::TensorImpl*> seen;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.dim() == 0 || !seen.insert(tensor.unsafeGetTensorImpl()).second) continue;
    info.constants.push_back(weight_of(c10::str("constant.", info.constants.size()), tensor));
  }
}

void inspect_module(const torch::jit::Module& module, ModelInfo& info) {
  info.rewrites = find_rewrites(module);
  for (const NamedMethod& entry : entry_points(module)) {
    info.methods[entry.name] = signature_text(method_signature(entry));
    for (torch::jit::Function* function : with_hooks(entry.method)) {
      count_operators(inlined_graph(*function), info);
    }
  }
  list_constants(constant_tensors(nodes_of(module)), info);
  for (const auto& [name, tensor] : module.named_parameters()) {
    info.parameters.push_back(weight_of(name, tensor));
  }
  for (const auto& [name, tensor] : module.named_buffers()) {
    info.buffers.push_back(weight_of(name, tensor));
  }
}

}  // namespace

ModelInfo inspect_script(const Archive& archive) {
  check_is_script(archive.format());
  ModelInfo info{.format = "torchscript", .missing = missing_from_script(archive)};
  info.optimized = read_optimize_record(archive.file().path());
  if (info.missing.empty()) {
    inspect_module(load_script(archive, at::kCPU).module, info);
  } else {
    OutlineReader(archive, info).read(unpickle_outline(archive, "data.pkl"));
    list_constants(tensors_in(unpickle_outline(archive, "constants.pkl")), info);
  }
  return info;
}

}  // namespace hotops::graphs

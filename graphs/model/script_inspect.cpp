// Describes a TorchScript model: from the loaded module if it loads, else from its code and pickle.
#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "graphs/arguments/signature.h"
#include "graphs/common/values.h"
#include "graphs/model/formats.h"
#include "graphs/model/script.h"
#include "graphs/model/script_source.h"
#include "graphs/passes/ir.h"
#include "graphs/tensor_files/pickle.h"

namespace hotops::graphs {
namespace {

Weight weight_of(const std::string& name, const at::Tensor& tensor) {
  return {name, tensor.scalar_type(), tensor.sizes().vec()};
}

void count_operator(const std::string& name, ModelInfo& info) {
  if (!name.starts_with("prim::")) ++info.operators[name];  // Those are plumbing.
}

/// The module tree with no code behind it: each object's one slot holds its saved state, and
/// tensors have shapes but no data.
c10::IValue unpickle_outline(const Archive& archive) {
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
  return unpickle(archive.text("data.pkl"), resolve, load_object,
                  [](const std::string&) { return c10::GetCPUAllocator()->allocate(0); });
}

class OutlineReader {
 public:
  OutlineReader(const Archive& archive, ModelInfo& info) : archive_(archive), info_(info) {}

  void read(const c10::IValue& module, const std::string& prefix = "", int depth = 0) {
    check_nesting(depth);
    const std::string_view code = code_of(*module.toObjectRef().type()->name());
    if (depth == 0) info_.methods = source::methods(code);
    for (const std::string& name : source::operator_calls(code)) count_operator(name, info_);
    for (const auto& [key, value] : entries(module.toObjectRef().getSlot(0))) {
      const std::string name = key_text(key);
      if (value.isObject()) read(value, prefix + name + ".", depth + 1);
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

void inspect_module(const torch::jit::Module& module, ModelInfo& info) {
  info.rewrites = find_rewrites(module);
  for (const torch::jit::Method& method : module.get_methods()) {
    info.methods[method.name()] = signature_text(method_signature(method));
    const auto graph = inlined_graph(method);
    for (const torch::jit::Node* node : passes::all_nodes(*graph)) {
      count_operator(node->kind().toQualString(), info);
    }
  }
  for (const auto& [name, tensor] : module.named_parameters()) {
    info.parameters.push_back(weight_of(name, tensor));
  }
  for (const auto& [name, tensor] : module.named_buffers()) {
    info.buffers.push_back(weight_of(name, tensor));
  }
}

}  // namespace

ModelInfo inspect_script(const Archive& archive) {
  if (archive.format() != Format::kTorchScript) refuse_model_format(archive.format());
  ModelInfo info{.format = "torchscript", .missing = missing_from_script(archive)};
  info.optimized = read_optimize_record(archive.file().path());
  if (info.missing.empty()) {
    inspect_module(load_script(archive, at::kCPU).module, info);
  } else {
    OutlineReader(archive, info).read(unpickle_outline(archive));
  }
  return info;
}

}  // namespace hotops::graphs

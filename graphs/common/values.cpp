#include "graphs/common/values.h"

#include <ATen/core/class_type.h>
#include <ATen/core/enum_type.h>
#include <ATen/ops/scalar_tensor.h>

#include <map>

#include "graphs/common/text.h"

namespace hotops::graphs {
namespace {

constexpr int64_t kPieceElements = 1 << 20;

void append_pieces(const at::Tensor& tensor, std::vector<at::Tensor>& result) {
  if (tensor.numel() <= kPieceElements) {
    if (tensor.numel() > 0) result.push_back(tensor);
    return;
  }
  const int64_t rows = kPieceElements / (tensor.numel() / tensor.size(0));
  for (const at::Tensor& part : rows > 0 ? tensor.split(rows) : tensor.unbind()) {
    append_pieces(part, result);
  }
}

void append_tensors_in(const c10::IValue& value, int depth, std::vector<at::Tensor>& tensors) {
  check_nesting(depth);
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  for (const auto& entry : entries(value)) append_tensors_in(entry.second, depth + 1, tensors);
}

}  // namespace

void check_nesting(int depth) {
  if (depth > kMaxNesting) refuse("nested more than ", kMaxNesting, " levels deep");
}

std::string dtype_name(c10::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

std::optional<c10::ScalarType> parse_dtype(const std::string& name) {
  static const std::map<std::string, c10::ScalarType> kShortNames = {
      {"fp16", at::kHalf}, {"bf16", at::kBFloat16}, {"fp32", at::kFloat}, {"fp64", at::kDouble}};
  if (kShortNames.contains(name)) return kShortNames.at(name);
  const auto& names = c10::getStringToDtypeMap();
  const auto found = names.find(name);
  return found == names.end() ? std::nullopt : std::optional(found->second);
}

std::string describe(c10::ScalarType dtype, c10::IntArrayRef shape) {
  return c10::str(dtype_name(dtype), shape);
}

std::string describe(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return "a tensor of " + describe(tensor.scalar_type(), tensor.sizes());
  }
  if (const auto items = elements(value)) {
    return c10::str(value.isTuple() ? "a tuple of " : "a list of ", items->size());
  }
  if (value.isGenericDict()) return "a dictionary with the keys " + listing(key_texts(value));
  if (value.isString()) return "the string '" + value.toStringRef().substr(0, 80) + "'";
  return key_text(value);
}

c10::impl::GenericList any_list() { return c10::impl::GenericList(c10::AnyType::get()); }

c10::impl::GenericDict any_dict() {
  return c10::impl::GenericDict(c10::AnyType::get(), c10::AnyType::get());
}

std::optional<c10::ArrayRef<c10::IValue>> elements(const c10::IValue& value) {
  if (value.isList()) return value.toListRef();
  if (value.isTuple()) return value.toTupleRef().elements().asArrayRef();
  return std::nullopt;
}

bool is_container(const c10::IValue& value) {
  return value.isList() || value.isTuple() || value.isGenericDict() || value.isObject();
}

std::vector<std::pair<c10::IValue, c10::IValue>> entries(const c10::IValue& value) {
  std::vector<std::pair<c10::IValue, c10::IValue>> result;
  if (const auto items = elements(value)) {
    for (const auto& item : *items) result.emplace_back(static_cast<int64_t>(result.size()), item);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) result.emplace_back(entry.key(), entry.value());
  } else if (value.isObject()) {
    const c10::ivalue::Object& object = value.toObjectRef();
    for (const auto& slot : object.slots()) {
      result.emplace_back(object.type()->getAttributeName(result.size()), slot);
    }
  }
  return result;
}

c10::IValue member(const c10::IValue& dict, const std::string& key) {
  if (!dict.isGenericDict()) return {};
  const auto map = dict.toGenericDict();
  const auto found = map.find(key);
  return found == map.end() ? c10::IValue() : found->value();
}

std::string key_text(const c10::IValue& key) {
  return key.isString() ? key.toStringRef() : c10::str(key);
}

std::vector<std::string> key_texts(const c10::IValue& container) {
  std::vector<std::string> keys;
  for (const auto& entry : entries(container)) keys.push_back(key_text(entry.first));
  return keys;
}

std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
  std::vector<at::Tensor> tensors;
  append_tensors_in(value, 0, tensors);
  return tensors;
}

c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return {};
    return tensor.is_nested() ? map_tensors(tensor.unbind(), change) : change(tensor);
  }
  if (const auto items = elements(value)) {
    auto list = any_list();
    for (const c10::IValue& item : *items) list.push_back(map_tensors(item, change));
    return value.isList() ? c10::IValue(list) : c10::ivalue::Tuple::create(list.vec());
  }
  if (!is_container(value)) return value.isEnum() ? value.toEnumHolder()->value() : value;
  auto dict = any_dict();
  for (const auto& [key, item] : entries(value)) dict.insert(key, map_tensors(item, change));
  return dict;
}

at::Tensor as_dense(const c10::IValue& value) {
  if (value.isScalar()) return at::scalar_tensor(value.toScalar(), value.toScalar().type());
  if (!value.isTensor()) return {};
  const at::Tensor tensor = value.toTensor().detach();
  if (tensor.is_quantized()) return tensor.dequantize();
  return tensor.layout() == at::kStrided ? tensor.resolve_conj().resolve_neg() : tensor.to_dense();
}

std::vector<at::Tensor> pieces(const at::Tensor& tensor) {
  std::vector<at::Tensor> result;
  append_pieces(tensor, result);
  return result;
}

}  // namespace hotops::graphs

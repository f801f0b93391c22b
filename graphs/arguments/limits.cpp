#include "graphs/arguments/limits.h"

#include <ATen/core/jit_type.h>

#include <algorithm>

#include "graphs/arguments/signature.h"
#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"

namespace hotops::graphs {
namespace {

/// What a container of this type holds under an index or key; null if it has no such place.
c10::TypePtr type_at(const c10::Type& type, const c10::IValue& key) {
  const auto types = type.containedTypes();
  if (type.kind() == c10::TypeKind::ListType) return key.isInt() ? types[0] : nullptr;
  if (type.kind() == c10::TypeKind::DictType) return key.isString() ? types[1] : nullptr;
  if (type.kind() == c10::TypeKind::UnionType) return nullptr;
  const std::vector<c10::Argument> fields = fields_of(type);
  for (size_t i = 0; i < types.size(); ++i) {
    if (key == static_cast<int64_t>(i) || (i < fields.size() && key == fields[i].name())) {
      return types[i];
    }
  }
  return nullptr;
}

}  // namespace

std::string part_name(const std::string& name, const c10::IValue& key) {
  constexpr size_t kLongestName = 200;
  return (name + "." + key_text(key)).substr(0, kLongestName);
}

bool has_list(const c10::Type& type) {
  return type.kind() == c10::TypeKind::ListType ||
         std::ranges::any_of(type.containedTypes(),
                             [](const c10::TypePtr& part) { return has_list(*part); });
}

void check_listed_size(c10::IntArrayRef shape, const c10::Type& parameter,
                       const std::string& name) {
  double count = 1;
  const c10::Type* type = &parameter;
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0).get();
  for (size_t dim = 0; dim < shape.size() && type->kind() == c10::TypeKind::ListType; ++dim) {
    if (type->containedType(0)->kind() == c10::TypeKind::TensorType) break;  // It is not unfolded.
    count *= static_cast<double>(std::max<int64_t>(shape[dim], dim > 0));
    type = type->containedType(0).get();
  }
  if (count <= kMaxUnfoldedValues) return;
  refuse("'", name, "': as a list, a tensor of shape ", shape, " is past the limit of ",
         kMaxUnfoldedValues, " values");
}

std::vector<int64_t> literal_shape(const c10::IValue& value, const std::string& name) {
  std::vector<int64_t> shape;
  for (auto row = elements(value); row;
       row = row->empty() ? std::nullopt : elements(row->front())) {
    shape.push_back(std::ssize(*row));
  }
  reading("'" + name + "'", [&] { return array_bytes(shape, sizeof(double)); });
  return shape;
}

void check_outline(const c10::IValue& outline, const c10::Type& type, const std::string& name) {
  if (outline.isTensor()) {
    check_listed_size(outline.toTensor().sizes(), type, name);
  } else if (type.kind() == c10::TypeKind::OptionalType) {
    check_outline(outline, *type.containedType(0), name);
  } else if (type.kind() == c10::TypeKind::TensorType) {
    literal_shape(outline, name);
  } else {
    for (const auto& [key, item] : entries(outline)) {
      const c10::TypePtr inner = item.isNone() ? nullptr : type_at(type, key);
      if (inner) check_outline(item, *inner, part_name(name, key));
    }
  }
}

}  // namespace hotops::graphs

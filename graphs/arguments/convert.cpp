#include "graphs/arguments/convert.h"

#include <ATen/core/class_type.h>
#include <ATen/core/enum_type.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>

#include "graphs/arguments/limits.h"
#include "graphs/arguments/signature.h"
#include "graphs/arguments/spelling.h"
#include "graphs/common/json.h"
#include "graphs/common/text.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

using Converted = std::optional<c10::IValue>;  // Nothing if the value is not of the type.
using Kind = c10::TypeKind;

bool is_real(const c10::IValue& value) { return value.isScalar() && !value.isComplexDouble(); }

void append_numbers(const c10::IValue& value, c10::IntArrayRef shape, const std::string& name,
                    std::vector<c10::Scalar>& numbers) {
  if (shape.empty()) {
    if (!is_real(value)) wrong_argument("'", name, "' must be a number, not ", describe(value));
    return numbers.push_back(value.toScalar());
  }
  const auto rows = elements(value);
  if (!rows || std::ssize(*rows) != shape[0]) {
    wrong_argument("'", name, "' must be a list of ", shape[0], " like the first, not ",
                   describe(value));
  }
  for (size_t i = 0; i < rows->size(); ++i) {
    append_numbers((*rows)[i], shape.slice(1), part_name(name, static_cast<int64_t>(i)), numbers);
  }
}

template <typename T>
at::Tensor tensor_from(const std::vector<c10::Scalar>& numbers, c10::IntArrayRef shape) {
  std::vector<T> values(numbers.size());
  std::ranges::transform(numbers, values.begin(), [](const c10::Scalar& n) { return n.to<T>(); });
  return at::from_blob(values.data(), shape, c10::CppTypeToScalarType<T>::value).clone();
}

/// Nested lists of numbers, with the dtype that torch.tensor would choose.
std::optional<at::Tensor> literal_tensor(const c10::IValue& value, const std::string& name) {
  if (!is_real(value) && !elements(value)) return std::nullopt;
  const std::vector<int64_t> shape = literal_shape(value, name);
  std::vector<c10::Scalar> numbers;
  append_numbers(value, shape, name, numbers);
  if (numbers.empty() || std::ranges::any_of(numbers, &c10::Scalar::isFloatingPoint)) {
    return tensor_from<double>(numbers, shape).to(at::kFloat);
  }
  const bool truths = std::ranges::all_of(numbers, &c10::Scalar::isBoolean);
  return tensor_from<int64_t>(numbers, shape).to(truths ? at::kBool : at::kLong);
}

Converted to_number(c10::IValue value, Kind kind) {
  // Files of tensors can hold a number only as a tensor.
  if (value.isTensor() && value.toTensor().numel() == 1) value = value.toTensor().item();
  if (!value.isScalar() || value.isBool() != (kind == Kind::BoolType)) return std::nullopt;
  if (kind == Kind::ComplexType) return value.toScalar().toComplexDouble();
  if (kind == Kind::FloatType && !value.isComplexDouble()) return value.toScalar().toDouble();
  if (kind == Kind::IntType && value.isDouble()) {
    const double number = value.toDouble();
    const bool whole = std::abs(number) <= 0x1p53 && number == std::trunc(number);
    return whole ? Converted(static_cast<int64_t>(number)) : std::nullopt;
  }
  return value.isComplexDouble() && kind != Kind::NumberType ? std::nullopt : Converted(value);
}

Converted to_enum(const c10::IValue& value, const c10::EnumTypePtr& type) {
  for (const auto& [name, held] : type->enumNamesValues()) {
    if (!is_container(value) && !value.isTensor() && (value == name || value == held)) {
      return c10::IValue(c10::make_intrusive<c10::ivalue::EnumHolder>(type, name, held));
    }
  }
  return std::nullopt;
}

class Converter {
 public:
  Converter(std::optional<std::filesystem::path> folder, c10::Device device, FileObserver on_file)
      : folder_(std::move(folder)), device_(device), on_file_(std::move(on_file)) {}

  c10::IValue convert(const c10::IValue& value, const c10::TypePtr& type,
                      const std::string& name) const {
    if (Converted converted = attempt(value, type, name)) return *converted;
    if (value.isString() && folder_) {
      const std::string& text = value.toStringRef();
      if (has_list(*type)) {
        const auto outline = read_spelled_file(text, *folder_, on_file_, Extent::kShapes);
        if (outline) check_outline(*outline, *type, name);
      }
      Converted named = read_spelled_file(text, *folder_, on_file_);
      if (const auto rest = before_grad(text); rest && !named) {
        c10::IValue result = convert(parse_literal(*rest), type, name);
        require_grad(result, text);
        return result;
      }
      if (!named)
        named = generate(text, device_,
                         [&](c10::IntArrayRef shape) { check_listed_size(shape, *type, name); });
      if (named) return Converter(std::nullopt, device_, nullptr).convert(*named, type, name);
      if (c10::TensorType::get()->isSubtypeOf(*type)) refuse_spelling(*folder_ / text);
    }
    wrong_argument("'", name, "' must be ", type_text(*type), ", not ", describe(value));
  }

 private:
  Converted attempt(const c10::IValue& value, const c10::TypePtr& type,
                    const std::string& name) const {
    switch (type->kind()) {
      case Kind::TensorType: {
        const auto tensor = value.isTensor() ? value.toTensor() : literal_tensor(value, name);
        return tensor ? Converted(moved(*tensor)) : std::nullopt;
      }
      case Kind::BoolType:
      case Kind::IntType:
      case Kind::FloatType:
      case Kind::ComplexType:
      case Kind::NumberType:
        return to_number(value, type->kind());
      case Kind::DeviceObjType:
        if (value.isString()) return to_device(value.toStringRef());
        break;
      case Kind::EnumType:
        return to_enum(value, type->expect<c10::EnumType>());
      case Kind::OptionalType:
        return value.isNone() ? Converted(value) : attempt(value, type->containedType(0), name);
      case Kind::UnionType:
        return to_alternative(value, type->containedTypes().vec(), name);
      case Kind::ListType:
        return to_list(value, type->containedType(0), name);
      case Kind::DictType:
        return to_dict(value, type->containedType(0), type->containedType(1), name);
      case Kind::TupleType:
      case Kind::ClassType:
        return to_record(value, type, name);
      case Kind::AnyType:
        return map_tensors(value, [&](const at::Tensor& tensor) { return moved(tensor); });
      default:
        break;
    }
    return value.type()->kind() == type->kind() ? Converted(value) : std::nullopt;
  }

  /// A tensor that requires a gradient stays a leaf, so that the gradient lands in it.
  at::Tensor moved(const at::Tensor& tensor) const {
    return tensor.requires_grad() ? tensor.detach().to(device_).requires_grad_()
                                  : tensor.to(device_);
  }

  static Converted to_device(const std::string& text) {
    try {
      return c10::Device(text);
    } catch (const c10::Error&) {
      return std::nullopt;
    }
  }

  Converted to_alternative(const c10::IValue& value, std::vector<c10::TypePtr> types,
                           const std::string& name) const {
    // The value's own kind first, and a tensor, which any numbers could become, last.
    std::ranges::stable_sort(types, {}, [&](const c10::TypePtr& type) {
      return type->kind() == value.type()->kind() ? 0 : type->kind() == Kind::TensorType ? 2 : 1;
    });
    for (const c10::TypePtr& type : types) {
      try {
        if (Converted converted = attempt(value, type, name)) return converted;
      } catch (const WrongArgument&) {
        continue;  // Its elements do not fit this alternative.
      }
    }
    return std::nullopt;
  }

  Converted to_list(const c10::IValue& value, const c10::TypePtr& element,
                    const std::string& name) const {
    if (value.isTensor() && value.toTensor().dim() > 0 && element->kind() != Kind::TensorType) {
      check_listed_size(value.toTensor().sizes(), *c10::ListType::create(element), name);
      return to_list(value.toTensor().unbind(), element, name);
    }
    if (!elements(value)) return std::nullopt;
    c10::impl::GenericList list(element);
    for (const auto& [index, item] : entries(value)) {
      list.push_back(convert(item, element, part_name(name, index)));
    }
    return list;
  }

  Converted to_dict(const c10::IValue& value, const c10::TypePtr& key_type,
                    const c10::TypePtr& item_type, const std::string& name) const {
    if (!value.isGenericDict()) return std::nullopt;
    c10::impl::GenericDict dict(key_type, item_type);
    for (auto [key, item] : entries(value)) {
      const std::string item_name = part_name(name, key);
      if (key.isString() && key_type->kind() != Kind::StringType) key = key_literal(key);
      dict.insert(convert(key, key_type, "the key of " + item_name),
                  convert(item, item_type, item_name));
    }
    return dict;
  }

  /// JSON spells every key as a string.
  static c10::IValue key_literal(const c10::IValue& key) {
    try {
      return parse_json(key.toStringRef());
    } catch (const InputError&) {
      return key;
    }
  }

  /// A tuple from a list or tuple; a named tuple or a class also from a dictionary of its fields.
  Converted to_record(const c10::IValue& value, const c10::TypePtr& type,
                      const std::string& name) const {
    const auto types = type->containedTypes();
    const std::vector<c10::Argument> fields = fields_of(*type);
    auto items = entries(value);
    if (!is_container(value) || items.size() != types.size()) return std::nullopt;
    if (value.isGenericDict()) {
      if (fields.size() != types.size()) return std::nullopt;
      for (size_t i = 0; i < fields.size(); ++i) {
        const auto found = std::find_if(
            items.begin() + static_cast<int64_t>(i), items.end(),
            [&](const auto& item) { return key_text(item.first) == fields[i].name(); });
        if (found == items.end()) return std::nullopt;
        std::swap(items[i], *found);
      }
    }
    std::vector<c10::IValue> slots;
    slots.reserve(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      slots.push_back(convert(items[i].second, types[i], part_name(name, items[i].first)));
    }
    const auto class_type = type->cast<c10::ClassType>();
    if (!class_type) return c10::ivalue::Tuple::createNamed(slots, type);
    auto object = c10::ivalue::Object::create(class_type, slots.size());
    for (size_t i = 0; i < slots.size(); ++i) object->setSlot(i, slots[i]);
    return object;
  }

  std::optional<std::filesystem::path> folder_;
  c10::Device device_;
  FileObserver on_file_;
};

}  // namespace

c10::IValue convert(const Given& given, const c10::TypePtr& type, const std::string& name,
                    c10::Device device, const FileObserver& on_file) {
  return Converter(given.folder, device, on_file).convert(given.value, type, name);
}

}  // namespace hotops::graphs

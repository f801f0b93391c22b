#include "graphs/arguments/signature.h"

#include <ATen/core/class_type.h>
#include <ATen/core/jit_type.h>

namespace hotops::graphs {
namespace {

std::string parameters_text(const std::vector<c10::Argument>& parameters) {
  std::vector<std::string> texts;
  for (const c10::Argument& parameter : parameters) {
    std::string& text = texts.emplace_back(parameter.name() + ": " + type_text(*parameter.type()));
    const std::optional<c10::IValue>& value = parameter.default_value();
    if (!value) continue;
    text += value->isString()   ? "=\"" + value->toStringRef() + "\""
            : value->isTensor() ? "=tensor"
                                : c10::str("=", *value);
  }
  return c10::Join(", ", texts);
}

}  // namespace

std::vector<c10::Argument> fields_of(const c10::Type& type) {
  if (const auto* tuple = type.castRaw<c10::TupleType>(); tuple && tuple->schema()) {
    return tuple->schema()->arguments();
  }
  std::vector<c10::Argument> fields;
  if (const auto* object = type.castRaw<c10::ClassType>()) {
    for (const auto& field : object->getAttributes()) {
      fields.emplace_back(field.getName(), field.getType());
    }
  }
  return fields;
}

std::string type_text(const c10::Type& type) {
  return type.annotation_str([](const c10::Type& part) -> std::optional<std::string> {
    if (part.kind() != c10::TypeKind::TupleType || fields_of(part).empty()) return std::nullopt;
    return "{" + parameters_text(fields_of(part)) + "}";
  });
}

std::string signature_text(const c10::FunctionSchema& signature) {
  return c10::str(signature.name(), "(", parameters_text(signature.arguments()), ") -> ",
                  type_text(*signature.returns().at(0).type()));
}

}  // namespace hotops::graphs

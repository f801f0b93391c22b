#include "graphs/arguments/bind.h"

#include <ATen/core/jit_type.h>

#include <algorithm>
#include <cctype>

#include "graphs/arguments/convert.h"
#include "graphs/arguments/limits.h"
#include "graphs/arguments/signature.h"
#include "graphs/arguments/spelling.h"
#include "graphs/common/archive.h"
#include "graphs/common/json.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

/// The name in `name=VALUE`, or "". Traced models have names such as `input.1`.
std::string name_in(const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '.' || c > 127;
  };
  return name != word && std::ranges::all_of(name, fits) ? name : "";
}

/// Whether a parameter of this type takes a whole container like `value`.
bool takes_whole(const c10::Type& type, const c10::IValue& value) {
  switch (type.kind()) {
    case c10::TypeKind::OptionalType:
    case c10::TypeKind::UnionType:
      return std::ranges::any_of(type.containedTypes(),
                                 [&](const c10::TypePtr& one) { return takes_whole(*one, value); });
    case c10::TypeKind::DictType:
      return value.isGenericDict();
    case c10::TypeKind::ListType:
      return !value.isGenericDict();
    case c10::TypeKind::TupleType:
    case c10::TypeKind::ClassType:
      return !value.isGenericDict() || !fields_of(type).empty();
    default:
      return type.kind() == c10::TypeKind::AnyType;
  }
}

bool fits_type(const c10::IValue& value, const c10::TypePtr& type) {
  try {
    convert({value}, type, "", at::kCPU);
    return true;
  } catch (const WrongArgument&) {
    return false;
  }
}

/// Whether a file's container is the argument of a parameter, rather than a series of arguments
/// that begins there. For a List[Tensor], `(a, b)` is the argument, and `([a, b],)` is a series.
bool is_one_argument(const c10::IValue& content, const c10::TypePtr& type) {
  if (!takes_whole(*type, content)) return false;
  const auto items = elements(content);
  return !items || items->empty() || !fits_type(items->front(), type) || fits_type(content, type);
}

/// Named values take their parameters first; the others then fill the rest in order.
class Binder {
 public:
  Binder(const c10::FunctionSchema& signature, FileObserver on_file, Extent extent)
      : signature_(signature),
        on_file_(std::move(on_file)),
        extent_(extent),
        parameters_(signature.arguments()),
        slots_(parameters_.size()) {}

  void add_word(const std::string& word) {
    if (const auto content = read(word)) return add_file(*content, word);
    const std::string name = name_in(word);
    const std::string text = name.empty() ? word : word.substr(name.size() + 1);
    const auto content = name.empty() ? std::nullopt : read(text);
    const Given given = content ? Given{*content} : Given{parse_literal(text), ""};
    name.empty() ? unnamed_.push_back({given, ""}) : place(name, given);
  }

  void add_json(const c10::IValue& json, const std::filesystem::path& path) {
    if (member(json, "weight_map").isGenericDict() &&
        !signature_.argumentIndexWithName("weight_map")) {
      refuse(path.string(), ": is ", describe(Format::kShardIndex), ", not a list of arguments");
    }
    if (!is_container(json)) {
      refuse(path.string(), ": must hold a JSON array or object of arguments");
    }
    for (const auto& [key, item] : entries(json)) {
      const Given given{item, path.parent_path()};
      key.isString() ? place(key.toStringRef(), given) : unnamed_.push_back({given, ""});
    }
  }

  /// Checks the outlines that files of tensors gave.
  void check_files() {
    if (has_unread_file_) return;
    for (const Unnamed& unnamed : unnamed_) place_unnamed(unnamed);
    check_slots(/*from_files=*/true);
  }

  /// Checks the outline of a JSON file, which was added first and has so many items by position.
  void check_json(size_t items) {
    if (has_unread_file_) return;
    for (size_t i = 0; i < items; ++i) place_unnamed(unnamed_[i]);
    check_slots(/*from_files=*/false);
  }

  Arguments finish(c10::Device device) {
    for (const Unnamed& unnamed : unnamed_) place_unnamed(unnamed);
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i]) continue;
      const auto& default_value = parameters_[i].default_value();
      if (!default_value) wrong_argument("'", parameters_[i].name(), "' is missing");
      slots_[i] = Given{*default_value};
    }
    Arguments arguments;
    for (size_t i = 0; i < slots_.size(); ++i) {
      arguments.push_back(
          convert(*slots_[i], parameters_[i].type(), parameters_[i].name(), device, on_file_));
    }
    return arguments;
  }

 private:
  struct Unnamed {
    Given given;
    std::string file;  ///< set if it is a file's whole content, which may be several arguments
  };

  std::optional<c10::IValue> read(const std::string& text) {
    auto content = read_spelled_file(text, {}, on_file_, extent_);
    has_unread_file_ |= extent_ == Extent::kShapes && content && content->isNone();
    return content;
  }

  void check_slots(bool from_files) const {
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (!slots_[i]) continue;
      const bool is_from_file = !slots_[i]->folder;  // JSON and words have one, for their paths.
      if (is_from_file != from_files) continue;
      check_outline(slots_[i]->value, *parameters_[i].type(), parameters_[i].name());
    }
  }

  void add_file(const c10::IValue& content, const std::string& file) {
    const auto names_parameter = [&](const std::string& key) {
      return signature_.argumentIndexWithName(key).has_value();
    };
    if (!content.isGenericDict() || !std::ranges::all_of(key_texts(content), names_parameter)) {
      return unnamed_.push_back({{content}, file});
    }
    const auto items = entries(content);
    // {"x": tensor} for a parameter `x: Dict[str, Tensor]` is that dictionary.
    if (items.size() == 1 && items[0].second.isTensor()) {
      const std::string name = key_text(items[0].first);
      const c10::Argument& parameter = parameters_[*signature_.argumentIndexWithName(name)];
      if (takes_whole(*parameter.type(), content)) return place(name, {content});
    }
    for (const auto& [key, item] : items) place(key_text(key), {item});
  }

  void place(const std::string& name, const Given& given) {
    const auto index = signature_.argumentIndexWithName(name);
    if (!index) wrong_argument("there is no parameter '", name, "'");
    if (slots_[*index]) wrong_argument("'", name, "' is given twice");
    slots_[*index] = given;
  }

  void place_unnamed(const Unnamed& unnamed) {
    const c10::IValue& value = unnamed.given.value;
    const auto slot = std::ranges::find_if(slots_, [](const auto& taken) { return !taken; });
    if (slot == slots_.end()) wrong_argument("there is no parameter left for ", describe(value));
    if (unnamed.file.empty() || !is_container(value) ||
        is_one_argument(value, parameters_[slot - slots_.begin()].type())) {
      *slot = unnamed.given;
      return;
    }
    const auto items = entries(value);
    for (size_t i = 0; i < items.size(); ++i) {
      const std::string key = key_text(items[i].first);
      // numpy.savez calls its positional arrays arr_0, arr_1 and so on.
      const bool by_position = !value.isGenericDict() || key == c10::str("arr_", i) ||
                               (items.size() == 1 && items[i].second.isTensor());
      if (by_position) {
        place_unnamed({{items[i].second}, ""});
      } else if (!signature_.argumentIndexWithName(key)) {
        wrong_argument(unnamed.file, ": its entry '", key,
                       "' is not a parameter (FILE#KEY picks one tensor)");
      } else {
        place(key, {items[i].second});
      }
    }
  }

  const c10::FunctionSchema& signature_;
  FileObserver on_file_;
  Extent extent_;
  const std::vector<c10::Argument>& parameters_;
  std::vector<std::optional<Given>> slots_;
  std::vector<Unnamed> unnamed_;
  bool has_unread_file_ = false;  // It might fill any parameter.
};

}  // namespace

Arguments bind_inputs(const Inputs& inputs, const c10::FunctionSchema& signature,
                      c10::Device device) {
  try {
    const auto gather = [&](const c10::IValue& json, Extent extent) {
      Binder binder(signature, inputs.on_file, extent);
      if (inputs.json_file) binder.add_json(json, *inputs.json_file);
      for (const std::string& word : inputs.words) binder.add_word(word);
      return binder;
    };
    // Outlines are placed first, so that what is past a limit is refused before it is read whole.
    // Inputs that cannot be placed get their message from the full values.
    const auto rehearse = [](const std::function<void()>& check) {
      try {
        check();
      } catch (const WrongArgument&) {
        return;
      }
    };
    const auto see_deep = [&](const c10::IValue& outline) {
      const size_t items = outline.isList() ? outline.toListRef().size() : 0;
      rehearse([&] { gather(outline, Extent::kShapes).check_json(items); });
    };
    c10::IValue json;
    if (const auto& path = inputs.json_file) {
      if (inputs.on_file) inputs.on_file(*path);
      json = reading(*path, [&] { return read_json_file(*path, {kMaxDimensions, see_deep}); });
    }
    const auto takes_list = [](const c10::Argument& one) { return has_list(*one.type()); };
    if (!inputs.words.empty() && std::ranges::any_of(signature.arguments(), takes_list)) {
      rehearse([&] { gather(json, Extent::kShapes).check_files(); });
    }
    return gather(json, Extent::kData).finish(device);
  } catch (const WrongArgument& error) {
    refuse(error.what(), "; the signature is ", signature_text(signature));
  }
}

}  // namespace hotops::graphs

#include "graphs/arguments/spelling.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <charconv>
#include <map>

#include "graphs/common/json.h"
#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"
#include "hotops/tensor_files.h"

namespace hotops::graphs {
namespace {

bool names_file(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) && !std::filesystem::is_directory(path, error);
}

/// Splits a trailing ":DTYPE" off `text`.
std::pair<std::string, std::optional<c10::ScalarType>> split_dtype(const std::string& text) {
  const size_t colon = text.rfind(':');
  const auto dtype = colon == text.npos ? std::nullopt : parse_dtype(text.substr(colon + 1));
  return {dtype ? text.substr(0, colon) : text, dtype};
}

std::optional<c10::IValue> read_with_key(const std::string& text,
                                         const std::filesystem::path& folder,
                                         const FileObserver& on_file, Extent extent) {
  const auto read = [&](const std::filesystem::path& path, const Key& key) {
    if (on_file) on_file(path);
    return extent == Extent::kShapes ? read_tensor_shapes(path, key) : read_tensor_file(path, key);
  };
  if (names_file(folder / text)) return read(folder / text, std::nullopt);
  for (size_t hash = text.size(); hash > 0 && (hash = text.rfind('#', hash - 1)) != text.npos;) {
    const std::filesystem::path path = folder / text.substr(0, hash);
    if (names_file(path)) return read(path, text.substr(hash + 1));
  }
  return std::nullopt;
}

bool has_several_leaves(const c10::IValue& value) {
  const auto items = entries(value);
  return items.size() > 1 || (items.size() == 1 && has_several_leaves(items[0].second));
}

c10::IValue cast_file(const c10::IValue& content, c10::ScalarType dtype) {
  const bool spares_indices = c10::isFloatingType(dtype) && has_several_leaves(content);
  return map_tensors(content, [&](const at::Tensor& tensor) {
    const bool indices = c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
    return indices && spares_indices ? tensor : tensor.to(dtype);
  });
}

int64_t parse_count(std::string_view text) {
  int64_t count = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < 0) {
    refuse("'", text, "' is not a count; generators read like randn:8x4 and randint:8x4:1000");
  }
  return count;
}

std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const std::string_view size = text.substr(start, text.find('x', start) - start);
    shape.push_back(parse_count(size));
    start += size.size() + 1;
  }
  array_bytes(shape, sizeof(double));
  return shape;
}

using Shape = c10::IntArrayRef;

struct Generator {
  c10::ScalarType dtype;
  at::Tensor (*make)(Shape, int64_t bound, at::TensorOptions);
  bool bounded = false;
};

const std::map<std::string, Generator> kGenerators = {
    {"randn", {at::kFloat, [](Shape s, int64_t, at::TensorOptions o) { return at::randn(s, o); }}},
    {"rand", {at::kFloat, [](Shape s, int64_t, at::TensorOptions o) { return at::rand(s, o); }}},
    {"ones", {at::kFloat, [](Shape s, int64_t, at::TensorOptions o) { return at::ones(s, o); }}},
    {"zeros", {at::kFloat, [](Shape s, int64_t, at::TensorOptions o) { return at::zeros(s, o); }}},
    {"mask",
     {at::kBool, [](Shape s, int64_t, at::TensorOptions o) { return at::randint(2, s, o); }}},
    {"randint",
     {at::kLong, [](Shape s, int64_t n, at::TensorOptions o) { return at::randint(n, s, o); },
      /*bounded=*/true}}};

}  // namespace

std::optional<c10::IValue> read_spelled_file(const std::string& text,
                                             const std::filesystem::path& folder,
                                             const FileObserver& on_file, Extent extent) {
  if (const auto rest = before_grad(text); rest && !names_file(folder / text)) {
    auto content = read_spelled_file(*rest, folder, on_file, extent);
    if (content && extent == Extent::kData) require_grad(*content, text);
    return content;
  }
  const auto [rest, dtype] = split_dtype(text);
  if (!dtype || names_file(folder / text)) return read_with_key(text, folder, on_file, extent);
  auto content = read_with_key(rest, folder, on_file, extent);
  if (!content || extent == Extent::kShapes) return content;
  return reading(text, [&, dtype = *dtype] { return cast_file(*content, dtype); });
}

std::optional<c10::IValue> generate(const std::string& text, c10::Device device,
                                    const std::function<void(c10::IntArrayRef)>& check) {
  const size_t colon = text.find(':');
  const auto found = kGenerators.find(text.substr(0, colon));
  if (colon == text.npos || found == kGenerators.end()) return std::nullopt;
  const Generator& generator = found->second;
  return reading(text, [&] {
    auto [shape, dtype] = split_dtype(text.substr(colon + 1));
    int64_t bound = 0;
    if (const size_t second = shape.find(':'); second != shape.npos) {
      if (!generator.bounded) refuse("'", shape.substr(second + 1), "' is not a dtype");
      bound = parse_count(shape.substr(second + 1));
      shape.resize(second);
    }
    if (generator.bounded && bound == 0) refuse("needs an upper bound, as in randint:8x4:1000");
    const std::vector<int64_t> sizes = parse_shape(shape);
    check(sizes);
    return generator.make(sizes, bound,
                          at::TensorOptions(device).dtype(dtype.value_or(generator.dtype)));
  });
}

c10::IValue parse_literal(const std::string& text) {
  const std::map<std::string, c10::IValue> python = {
      {"True", true}, {"False", false}, {"None", {}}};
  if (python.contains(text)) return python.at(text);
  try {
    return parse_json(text);
  } catch (const InputError& error) {
    const bool meant_as_json = text.find_first_of("[{\"") == 0 && !before_grad(text);
    if (meant_as_json) refuse(text.substr(0, 80), ": ", error.what());
    return text;
  }
}

std::optional<std::string> before_grad(const std::string& text) {
  constexpr std::string_view kSuffix = ":grad";
  if (!text.ends_with(kSuffix)) return std::nullopt;
  std::string rest = text.substr(0, text.size() - kSuffix.size());
  return rest.ends_with(kSuffix) ? std::nullopt : std::optional(std::move(rest));
}

void require_grad(const c10::IValue& value, const std::string& text) {
  std::vector<at::Tensor> tensors = tensors_in(value);
  std::erase_if(tensors, [](const auto& t) { return !t.is_floating_point() && !t.is_complex(); });
  if (tensors.empty()) refuse(text, ": only floating-point and complex tensors have gradients");
  for (const at::Tensor& tensor : tensors) tensor.requires_grad_();
}

void refuse_spelling(const std::string& text) {
  std::error_code error;
  if (std::filesystem::is_directory(text, error)) refuse(text, ": is a folder, not a file");
  const size_t colon = text.rfind(':');
  if (colon != text.npos && names_file(text.substr(0, colon))) {
    refuse(text, ": '", text.substr(colon + 1), "' is not a dtype");
  }
  refuse(text, ": no such file, and not a generator such as randn:8x4");
}

}  // namespace hotops::graphs

#include "graphs/verify/values.h"

#include <c10/util/hash.h>

#include <algorithm>
#include <string_view>

#include "graphs/common/values.h"

namespace hotops::graphs::verification {
namespace {

size_t fingerprint(const c10::IValue& value) {
  if (!value.isTensor()) return std::hash<std::string>()(key_text(value));
  const at::Tensor tensor = value.toTensor().detach();
  size_t hash = std::hash<std::string>()(describe(value));
  if (tensor.is_meta()) return hash;
  // A sparse matrix may be far too large to make dense.
  const at::Tensor elements = tensor.is_sparse()       ? tensor._values()
                              : tensor.is_sparse_csr() ? tensor.values()
                                                       : as_dense(tensor);
  for (const at::Tensor& piece : pieces(elements)) {
    const at::Tensor host = piece.cpu().contiguous();
    const std::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
    hash = c10::hash_combine(hash, std::hash<std::string_view>()(bytes));
  }
  return hash;
}

/// As `flatten`, with the gradients that a call of `backward` in the model has left.
std::vector<Output> parts_of(const c10::IValue& value, const std::string& name) {
  std::vector<Output> parts;
  for (const Output& part : flatten(value, name)) {
    parts.push_back(part);
    if (!part.value.isTensor()) continue;
    const at::Tensor& tensor = part.value.toTensor();
    if (tensor.is_leaf() && tensor.grad().defined()) {
      parts.push_back({part.name + ".grad", tensor.grad()});
    }
  }
  return parts;
}

}  // namespace

bool lies_within(const std::string& name, const std::string& outer) {
  return name == outer || name.starts_with(outer + ".");
}

Fingerprints fingerprints_of(const c10::IValue& value, const std::string& name) {
  Fingerprints fingerprints;
  for (const Output& part : parts_of(value, name))
    fingerprints[part.name] = fingerprint(part.value);
  return fingerprints;
}

void Values::add(const c10::IValue& value, const std::string& name, const Fingerprints& before) {
  Fingerprints gone = before;
  for (const Output& part : parts_of(value, name)) {
    const auto earlier = gone.extract(part.name);
    const bool is_same = earlier && earlier.mapped() == fingerprint(part.value);
    is_same ? all_.push_back(part) : add_changed(part);
  }
  for (const auto& entry : gone) changed_.insert(entry.first);
}

void Values::add(const c10::IValue& value, const std::string& name) {
  for (const Output& part : flatten(value, name)) add_changed(part);
}

void Values::append(const Values& other, const std::string& prefix) {
  for (const Output& part : other.all_) all_.push_back({prefix + part.name, part.value});
  for (const std::string& name : other.changed_) changed_.insert(prefix + name);
}

void Values::add_changed(const Output& part) {
  const auto copy = [](const at::Tensor& tensor) { return tensor.detach().clone(); };
  all_.push_back({part.name, map_tensors(part.value, copy)});
  changed_.insert(part.name);
}

c10::IValue Values::at(const std::string& name) const {
  const auto found = std::ranges::find(all_, name, &Output::name);
  return found == all_.end() ? c10::IValue() : found->value;
}

std::vector<Difference> Values::against(const Values& reference) const {
  const auto changed_in_either = [&](std::vector<Output> values) {
    std::erase_if(values, [&](const Output& value) {
      return !changed_.contains(value.name) && !reference.changed_.contains(value.name);
    });
    return values;
  };
  return compare_outputs(changed_in_either(all_), changed_in_either(reference.all_));
}

}  // namespace hotops::graphs::verification

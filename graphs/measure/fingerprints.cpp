#include "graphs/measure/fingerprints.h"

#include <c10/util/hash.h>

#include <string_view>

#include "graphs/common/values.h"

namespace hotops::graphs {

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

Fingerprints fingerprints_of(const c10::IValue& value, const std::string& name) {
  Fingerprints fingerprints;
  for (const Output& part : parts_of(value, name))
    fingerprints[part.name] = fingerprint(part.value);
  return fingerprints;
}

}  // namespace hotops::graphs

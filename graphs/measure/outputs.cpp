#include "hotops/outputs.h"

#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "graphs/common/text.h"
#include "graphs/common/values.h"

namespace hotops::graphs {
namespace {

void append_leaves(const c10::IValue& value, const std::string& name, int depth,
                   std::vector<Output>& leaves) {
  check_nesting(depth);
  if (value.isTensor() && !value.toTensor().defined()) {
    leaves.push_back({name, {}});
  } else if (value.isTensor() && value.toTensor().is_nested()) {
    append_leaves(value.toTensor().unbind(), name, depth, leaves);
  } else if (is_container(value)) {
    for (const auto& [key, item] : entries(value)) {
      append_leaves(item, name + "." + key_text(key), depth + 1, leaves);
    }
  } else {
    leaves.push_back({name, value.isEnum() ? value.toEnumHolder()->value() : value});
  }
}

at::Tensor in_float64(const at::Tensor& tensor, bool complex) {
  return complex ? at::view_as_real(tensor.to(at::kComplexDouble)) : tensor.to(at::kDouble);
}

void compare_elements(const at::Tensor& result, const at::Tensor& reference, Difference& found) {
  const bool complex = result.is_complex() || reference.is_complex();
  const bool integers = result.dtype() == reference.dtype() &&
                        c10::isIntegralType(reference.scalar_type(), /*includeBool=*/true);
  const std::vector<at::Tensor> ours = pieces(result), theirs = pieces(reference);
  double error_norm = 0, reference_norm = 0;
  int64_t unequal = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    const at::Tensor piece = ours[i].to(reference.device());
    at::Tensor a = in_float64(piece, complex), b = in_float64(theirs[i], complex);
    if (integers) unequal += piece.ne(theirs[i]).sum().item<int64_t>();
    if (!std::isfinite(a.sum().add(b.sum()).item<double>())) {
      const at::Tensor finite = a.isfinite().logical_and(b.isfinite());
      const at::Tensor alike = a.eq(b).logical_or(a.isnan().logical_and(b.isnan()));
      unequal += finite.logical_or(alike).logical_not().sum().item<int64_t>();
      a = a.where(finite, 0);
      b = b.where(finite, 0);
    }
    const at::Tensor error = a.sub(b).abs_();
    found.max_error = std::max(found.max_error, error.max().item<double>());
    found.max_reference =
        std::max(found.max_reference, b.abs().mul_(error.sign()).max().item<double>());
    error_norm = std::hypot(error_norm, error.norm().item<double>());
    reference_norm = std::hypot(reference_norm, b.norm().item<double>());
  }
  found.relative_error = error_norm == 0 ? 0 : error_norm / reference_norm;
  if (unequal > 0) {
    found.mismatch = c10::str(integers ? "other integers" : "NaN or infinity differs", " at ",
                              unequal, " of ", counted(reference.numel(), "element"));
  }
}

Difference compare_leaves(const std::string& name, const c10::IValue& result,
                          const c10::IValue& reference) {
  Difference found{name};
  const at::Tensor a = as_dense(result), b = as_dense(reference);
  bool same_kind = false;
  if (a.defined() && b.defined()) {
    found.dtype = b.scalar_type();
    if (a.sizes() == b.sizes()) compare_elements(a, b, found);
    same_kind = a.sizes() == b.sizes() && a.dtype() == b.dtype();
  } else if (!a.defined() && !b.defined()) {
    same_kind = result == reference;
  }
  if (!same_kind) found.mismatch = describe(result) + " instead of " + describe(reference);
  return found;
}

}  // namespace

std::vector<Output> flatten(const c10::IValue& result, const std::string& name) {
  std::vector<Output> leaves;
  append_leaves(result, name, 0, leaves);
  return leaves;
}

std::vector<Difference> compare(const c10::IValue& result, const c10::IValue& reference) {
  return compare_outputs(flatten(result), flatten(reference));
}

std::vector<Difference> compare_outputs(const std::vector<Output>& result,
                                        const std::vector<Output>& reference) {
  std::multimap<std::string, c10::IValue> unmatched;  // {"a.b": x, "a": {"b": y}} repeats a name.
  for (const auto& [name, value] : result) unmatched.emplace(name, value);
  std::vector<Difference> differences;
  for (const auto& [name, value] : reference) {
    const auto found = unmatched.lower_bound(name);
    if (found == unmatched.end() || found->first != name) {
      differences.push_back({name, "missing"});
      continue;
    }
    differences.push_back(compare_leaves(name, found->second, value));
    unmatched.erase(found);
  }
  for (const auto& extra : unmatched) differences.push_back({extra.first, "not in the reference"});
  return differences;
}

}  // namespace hotops::graphs

// Small things that every part needs from tensors and IValues.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace hotops::graphs {

/// How deep lists, tuples and dictionaries may nest, in files and in results.
inline constexpr int kMaxNesting = 100;
void check_nesting(int depth);

/// How many values an input may unfold to, beyond those that it spells out one by one.
inline constexpr int64_t kMaxUnfoldedValues = 10'000'000;

/// Torch's name without the prefix: "float32".
std::string dtype_name(c10::ScalarType dtype);
/// Takes torch's names and aliases, and fp16, bf16, fp32 and fp64.
std::optional<c10::ScalarType> parse_dtype(const std::string& name);

/// "float32[2, 3]".
std::string describe(c10::ScalarType dtype, c10::IntArrayRef shape);
/// For messages: "a tensor of float32[2, 3]", "a list of 3", "2.5".
std::string describe(const c10::IValue& value);

/// Containers whose elements may be anything, as parsers make them.
c10::impl::GenericList any_list();
c10::impl::GenericDict any_dict();

/// The elements of a list or tuple.
std::optional<c10::ArrayRef<c10::IValue>> elements(const c10::IValue& value);
/// A list, tuple, dictionary or object.
bool is_container(const c10::IValue& value);
/// A container's indices, keys or attribute names, each with its value. Empty for anything else.
std::vector<std::pair<c10::IValue, c10::IValue>> entries(const c10::IValue& value);
/// The value under `key`; None if there is none, or if `dict` is not a dictionary.
c10::IValue member(const c10::IValue& dict, const std::string& key);
/// A string as it is, and anything else as Python prints it.
std::string key_text(const c10::IValue& key);
std::vector<std::string> key_texts(const c10::IValue& container);

/// Every defined tensor inside `value`, in order.
std::vector<at::Tensor> tensors_in(const c10::IValue& value);

/// A copy of `value`, in `any_list`s and `any_dict`s, with `change` applied to each tensor. Objects
/// become dictionaries, and enums their values.
c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change);

/// A tensor or number as a plain strided tensor, on the device where it is; else undefined.
at::Tensor as_dense(const c10::IValue& value);

/// Views that cover `tensor` in row-major order, each small enough to copy without thought.
std::vector<at::Tensor> pieces(const at::Tensor& tensor);

}  // namespace hotops::graphs

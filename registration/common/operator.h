// An operator as a type: how to define it, give it kernels, and call it through the dispatcher.
// Each file of a family does its part in a TORCH_LIBRARY_FRAGMENT, which runs when the library
// loads.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <string>
#include <utility>
#include <vector>

namespace hotops::registration {

using at::Tensor;
using c10::DispatchKey;

/// `Op` derives from this, and supplies `kName` and `stock`, its stock expression.
template <class Op, class Signature>
class Operator;

template <class Op, class Result, class... Args>
class Operator<Op, Result(Args...)> {
 public:
  using Kernel = Result (*)(Args...);

  /// Defines the schema, which is `kName` followed by `signature`. `compute` gets dense CPU and
  /// CUDA tensors; every other device and layout gets the stock expression.
  static void define(torch::Library& library, const char* signature, Kernel compute, Kernel meta,
                     std::vector<at::Tag> tags = {}) {
    if (is_taken()) return;
    tags.push_back(at::Tag::pt2_compliant_tag);
    library.def((std::string(Op::kName) + signature).c_str(), std::as_const(tags));
    add(library, DispatchKey::CPU, compute);
    add(library, DispatchKey::CUDA, compute);
    add(library, DispatchKey::Meta, meta);
    // The explicit key, since torch.compile would replace an implicit composite by its parts.
    for (const auto key :
         {DispatchKey::CompositeExplicitAutograd,
          DispatchKey::CompositeImplicitAutogradNestedTensor, DispatchKey::AutocastMPS,
          DispatchKey::AutocastXPU, DispatchKey::AutocastXLA, DispatchKey::AutocastPrivateUse1}) {
      add(library, key, Kernel{Op::stock});
    }
  }

  /// Defines an operator that only calls others, which bring their own derivatives, vmap rules and
  /// autocast. It needs no `stock`.
  static void define_composite(torch::Library& library, const char* signature, Kernel kernel) {
    if (is_taken()) return;
    library.def((std::string(Op::kName) + signature).c_str(), {at::Tag::pt2_compliant_tag});
    add(library, DispatchKey::CompositeImplicitAutograd, kernel);
    add(library, DispatchKey::FuncTorchBatchedDecomposition, kernel);
  }

  template <class Function>
  static void add(torch::Library& library, DispatchKey key, Function* kernel) {
    if (!is_taken()) library.impl(Op::kName, torch::dispatch(key, kernel));
  }

  static Result call(Args... args) { return handle().call(std::forward<Args>(args)...); }

  /// Continues the call that reached an Autograd kernel with `keys`.
  static Result below_autograd(c10::DispatchKeySet keys, Args... args) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return handle().redispatch(keys & c10::after_autograd_keyset, std::forward<Args>(args)...);
  }

 protected:
  static const auto& handle() {
    static const auto found = c10::Dispatcher::singleton()
                                  .findSchemaOrThrow(Op::kName, "")
                                  .template typed<Result(Args...)>();
    return found;
  }

 private:
  /// Whether another copy of this library was loaded first. Defining an operator twice would abort
  /// the process, so that copy keeps it.
  static bool is_taken() {
    static const bool taken = c10::Dispatcher::singleton().findSchema({Op::kName, ""}).has_value();
    return taken;
  }
};

}  // namespace hotops::registration

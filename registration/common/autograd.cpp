#include "registration/common/autograd.h"

#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <algorithm>
#include <mutex>

#include "registration/common/torch_version.h"

namespace hotops::registration {
namespace {

namespace compiled = torch::dynamo::autograd;
using detail::FewTensors;
using Flags = c10::SmallVector<bool, 16>;

/// Whether `output` depends on an input that `is_active`.
bool follows(const Formulas& formulas, size_t output, TensorList inputs,
             bool (*is_active)(const Tensor&)) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (formulas.depends(output, i) && is_active(inputs[i])) return true;
  }
  return false;
}

Tensors only_wanted(Tensors gradients, Wanted wanted) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) gradients.at(i).reset();
  }
  return gradients;
}

/// `saved` holds the inputs and then the outputs.
Tensors gradients_if_any(const Formulas& formulas, TensorList grads, TensorList saved,
                         Wanted wanted) {
  if (std::ranges::count(wanted, true) == 0) return Tensors(wanted.size());
  const Saved parts{saved.slice(0, wanted.size()), saved.slice(wanted.size())};
  // The engine would sum a gradient down to its input's shape even if nothing reads it.
  return only_wanted(formulas.gradients(grads, parts, wanted), wanted);
}

class FormulaNode final : public torch::autograd::Node {
 public:
  FormulaNode(std::shared_ptr<const Formulas> formulas, TensorList inputs)
      : formulas_(std::move(formulas)) {
    set_next_edges(torch::autograd::collect_next_edges(inputs));
    const Flags wanted = wanted_ever();
    for (size_t i = 0; i < inputs.size(); ++i) {
      saved_.emplace_back(formulas_->reads_input(i, wanted) ? inputs[i] : Tensor(),
                          /*is_output=*/false);
    }
  }

  /// An output owns this node. `is_output` saves it without that link, which would be a cycle.
  void save_outputs(TensorList outputs) {
    const Flags wanted = wanted_ever();
    for (size_t i = 0; i < outputs.size(); ++i) {
      saved_.emplace_back(formulas_->reads_output(i, wanted) ? outputs[i] : Tensor(),
                          /*is_output=*/true);
    }
  }

  std::string name() const override { return "hotops::" + formulas_->name(); }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(name() + formulas_->options());
    for (size_t i = 0; i < saved_.size(); ++i) args.collect(saved_[i], is_saved_output(i));
  }

  /// Compiled autograd traces a pure function of the saved tensors in place of `apply`.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
    const Flags wanted = wanted_now(grads);
    auto function = [formulas = formulas_, wanted](const Tensors& grads,
                                                   const std::vector<c10::IValue>& values) {
      FewTensors saved;
      for (const auto& value : values)
        saved.push_back(value.toOptional<Tensor>().value_or(Tensor()));
      return gradients_if_any(*formulas, grads, saved, wanted);
    };
    for (auto& variable : saved_) swap.before(variable);
    const FewTensors saved = unpack();
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound = compiler->bind_function(
        swap.get_py_compiler(), formulas_->name(), function,
        std::vector<at::TypePtr>(saved.size(), at::OptionalType::ofTensor()),
        /*is_custom_function=*/true, /*is_traceable=*/true);
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", bound, grads,
        std::vector<c10::IValue>(saved.begin(), saved.end()),
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges())));
    for (auto& variable : saved_) swap.after(variable);
    // The trace would take a gradient that turns out to be None for a tensor.
    return only_wanted(std::move(results), wanted);
  }

 private:
  Tensors apply(Tensors&& grads) override {
    const std::lock_guard lock(mutex_);
    return gradients_if_any(*formulas_, grads, unpack(), wanted_now(grads));
  }

  Flags wanted_ever() const {
    Flags wanted(next_edges().size());
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = should_compute_output(i);
    return wanted;
  }

  /// `torch.autograd.grad` may ask for fewer gradients than the forward pass allowed for, and the
  /// loss may use only outputs that do not depend on an input.
  Flags wanted_now(TensorList grads) const {
    Flags wanted(next_edges().size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      for (size_t k = 0; k < grads.size(); ++k)
        wanted[i] |= grads[k].defined() && formulas_->depends(k, i);
      wanted[i] &= task_should_compute_output(i);
    }
    return wanted;
  }

  bool is_saved_output(size_t index) const { return index >= next_edges().size(); }

  FewTensors unpack() {
    const auto self = getptr();  // Saved outputs get their link to this node back.
    FewTensors saved;
    for (const auto& variable : saved_) saved.push_back(variable.unpack(self));
    return saved;
  }

  std::shared_ptr<const Formulas> formulas_;
  c10::SmallVector<torch::autograd::SavedVariable, 4> saved_;  ///< Inputs, then outputs.
};

void set_tangents(const Formulas& formulas, TensorList inputs, TensorList all_outputs) {
  FewTensors primals, outputs, sums(all_outputs.size());
  for (const Tensor& input : inputs) {
    primals.push_back(has_tangent(input) ? input._fw_primal(/*level=*/0) : input);
  }
  for (size_t k = 0; k < all_outputs.size(); ++k) {
    const bool is_constant =
        !follows(formulas, k, inputs, [](const Tensor& input) { return input.defined(); });
    outputs.push_back(is_constant ? Tensor() : all_outputs[k]);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has_tangent(inputs[i])) continue;
    const Tensors parts = formulas.tangents(i, inputs[i]._fw_grad(/*level=*/0), {primals, outputs});
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (!outputs[k].defined() || !formulas.depends(k, i)) continue;
      sums[k] = sums[k].defined() ? sums[k].add(parts.at(k)) : parts.at(k);
    }
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!sums[k].defined()) continue;
    outputs[k]._set_fw_grad(sums[k].to(outputs[k].scalar_type()).expand_as(outputs[k]),
                            /*level=*/0, /*is_inplace_op=*/false);
  }
}

}  // namespace

void detail::differentiate(const std::shared_ptr<const Formulas>& formulas, TensorList inputs,
                           c10::function_ref<FewTensors()> compute) {
  // Inputs are saved first, so that checkpointing can stop its second pass before `compute`.
  decltype(make_node<FormulaNode>(formulas, inputs)) node;
  if (std::ranges::any_of(inputs, wants_gradient)) node = make_node<FormulaNode>(formulas, inputs);
  const FewTensors outputs = compute();

  for (size_t k = 0; node && k < outputs.size(); ++k) {
    // An undefined tensor keeps the place of an output that gets no history.
    const bool is_linked = follows(*formulas, k, inputs, wants_gradient);
    torch::autograd::set_history(is_linked ? outputs[k] : Tensor(), node);
  }
  if (std::ranges::any_of(inputs, has_tangent)) set_tangents(*formulas, inputs, outputs);
  if (!node) return;
  node->save_outputs(outputs);  // Last, so that they are saved with their tangents.
  announce_node(node);
}

bool suit_formulas(TensorList inputs) {
  return std::ranges::all_of(inputs, [](const Tensor& input) {
    return !input.defined() || (!input.is_complex() && input.layout() == at::kStrided &&
                                (input.is_cpu() || input.is_cuda() || input.is_meta()));
  });
}

}  // namespace hotops::registration

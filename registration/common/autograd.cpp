#include "registration/common/autograd.h"

#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <algorithm>
#include <mutex>

#include "registration/common/torch_version.h"

namespace hotops::registration {
namespace {

namespace compiled = torch::dynamo::autograd;

Tensors gradients_if_defined(const Formulas& formulas, const Tensor& grad, const Tensors& inputs,
                             Wanted wanted) {
  return grad.defined() ? formulas.gradients(grad, inputs, wanted) : Tensors(inputs.size());
}

class FormulaNode final : public torch::autograd::Node {
 public:
  FormulaNode(std::shared_ptr<const Formulas> formulas, const Tensors& inputs)
      : formulas_(std::move(formulas)) {
    set_next_edges(torch::autograd::collect_next_edges(inputs));
    Wanted wanted;
    for (size_t i = 0; i < inputs.size(); ++i) wanted[i] = should_compute_output(i);
    for (size_t i = 0; i < inputs.size(); ++i) {
      saved_.emplace_back(formulas_->reads(i, wanted) ? inputs[i] : Tensor(), /*is_output=*/false);
    }
  }

  std::string name() const override { return "hotops::" + formulas_->name(); }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(name() + formulas_->options());
    args.collect(saved_, /*is_output=*/false);
  }

  /// Compiled autograd traces a pure function of the saved inputs in place of `apply`.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
    auto function = [formulas = formulas_, wanted = wanted_now()](
                        const Tensors& grads, const std::vector<c10::IValue>& values) {
      Tensors inputs;
      for (const auto& value : values)
        inputs.push_back(value.toOptional<Tensor>().value_or(Tensor()));
      return gradients_if_defined(*formulas, grads[0], inputs, wanted);
    };
    swap.before(saved_);
    const Tensors inputs = unpack();
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound = compiler->bind_function(
        swap.get_py_compiler(), formulas_->name(), function,
        std::vector<at::TypePtr>(inputs.size(), at::OptionalType::ofTensor()),
        /*is_custom_function=*/true, /*is_traceable=*/true);
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", bound, grads, {inputs.begin(), inputs.end()},
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges())));
    swap.after(saved_);
    return results;
  }

 private:
  Tensors apply(Tensors&& grads) override {
    const std::lock_guard lock(mutex_);
    return gradients_if_defined(*formulas_, grads[0], unpack(), wanted_now());
  }

  /// `torch.autograd.grad` may ask for fewer gradients than the forward pass allowed for.
  Wanted wanted_now() const {
    Wanted wanted;
    for (size_t i = 0; i < saved_.size(); ++i) wanted[i] = task_should_compute_output(i);
    return wanted;
  }

  Tensors unpack() const {
    Tensors inputs;
    for (const auto& variable : saved_) inputs.push_back(variable.unpack());
    return inputs;
  }

  std::shared_ptr<const Formulas> formulas_;
  std::vector<torch::autograd::SavedVariable> saved_;
};

void set_tangent(const Tensor& result, const Formulas& formulas, const Tensors& inputs) {
  Tensors primals;
  for (const Tensor& input : inputs) {
    primals.push_back(has_tangent(input) ? input._fw_primal(/*level=*/0) : input);
  }
  Tensor sum;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has_tangent(inputs[i])) continue;
    const Tensor part = formulas.tangent(i, inputs[i]._fw_grad(/*level=*/0), primals);
    sum = sum.defined() ? sum.add(part) : part;
  }
  result._set_fw_grad(sum.to(result.scalar_type()).expand_as(result), /*level=*/0,
                      /*is_inplace_op=*/false);
}

}  // namespace

Tensor differentiate(const std::shared_ptr<const Formulas>& formulas, const Tensors& inputs,
                     c10::function_ref<Tensor()> compute) {
  // Inputs are saved first, so that checkpointing can stop its second pass before `compute`.
  decltype(torch::autograd::Edge::function) node;
  if (std::ranges::any_of(inputs, wants_gradient)) node = make_node<FormulaNode>(formulas, inputs);
  Tensor result = compute();
  if (node) {
    torch::autograd::set_history(result, node);
    announce_node(node);
  }
  if (std::ranges::any_of(inputs, has_tangent)) set_tangent(result, *formulas, inputs);
  return result;
}

}  // namespace hotops::registration

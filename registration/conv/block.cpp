// A convolution and the steps that follow it in a model. Our kernel takes as many of them as it
// can, from the first on, and the rest are stock's.
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/core/GradMode.h>

#include "ops/common/dims.h"
#include "ops/conv/fused.h"
#include "ops/conv/route.h"
#include "registration/composite/linears.h"
#include "registration/conv/operators.h"

namespace hotops::registration::conv {
namespace {

using ops::conv::FusedConvolution;

/// In their order. Each is left out if its tensors are undefined.
struct Steps {
  Epilogue norm;  ///< Its mean, variance and eps, and its weight and bias as the scale and shift.
  Tensor scale;
  Tensor shift;
  Tensor residual;
  std::string_view addition;
  ops::conv::Nonlinearity activation;

  bool has_norm() const { return norm.mean.defined() || norm.variance.defined(); }

  bool is_empty() const {
    return !has_norm() && !scale.defined() && !shift.defined() && !residual.defined() &&
           activation.is_none();
  }

  Tensor run(Tensor y) const {
    if (has_norm()) {
      y = at::batch_norm(y, norm.scale, norm.shift, norm.mean, norm.variance, /*training=*/false,
                         /*momentum=*/0, norm.eps, /*cudnn_enabled=*/true);
    }
    if (scale.defined()) y = y.mul(scale);
    if (shift.defined()) y = y.add(shift);
    if (residual.defined()) {
      y = addition == "add_"  ? y.add_(residual)
          : addition == "add" ? y.add(residual)
                              : residual.add(y);
    }
    return ops::conv::stock::activate(std::move(y), activation);
  }
};

/// Whether a tensor is undefined, or broadcasts along the channels alone.
bool is_column(In values, const Convolution& call) {
  return !values.defined() ||
         (values.dim() <= call.x.dim() &&
          ops::size_at(values.sizes(), call.weight.dim() - 1) == values.numel());
}

Tensor flat(In values) { return values.defined() ? values.flatten() : values; }

/// Moves the first of the steps into an epilogue, as far as our kernel takes them.
Epilogue take_steps(Steps& steps, const Convolution& call, const FusedConvolution& ours) {
  Epilogue taken;
  if (steps.has_norm()) {
    const Epilogue& norm = steps.norm;
    // Without a batch dim, the norm would take the rows for its channels.
    if (call.x.dim() != call.weight.dim() || !norm.mean.defined() || !norm.variance.defined() ||
        !ours.takes_terms({norm.mean, norm.variance, norm.scale, norm.shift})) {
      return taken;
    }
    taken = std::exchange(steps.norm, {});
  }
  if (steps.scale.defined() || steps.shift.defined()) {
    if (taken.mean.defined() || !is_column(steps.scale, call) || !is_column(steps.shift, call))
      return taken;
    const Tensor scale = flat(steps.scale), shift = flat(steps.shift);
    if (!ours.takes_terms({scale, shift})) return taken;
    taken = {.scale = scale, .shift = shift};
    steps.scale = steps.shift = Tensor();
  }
  if (!ours.takes_residual(steps.residual)) return taken;
  taken.residual = std::exchange(steps.residual, {});
  taken.activation = std::exchange(steps.activation, {});
  return taken;
}

/// A map of one channel or one pixel is dense in both layouts, and only the strides of its dims of
/// size 1 tell the next convolution which to use. Stock's steps and their shape rules disagree on
/// those, so ours are always contiguous, as `relu` makes them.
Tensor without_idle_layout(In y) {
  const bool is_both = y.layout() == c10::kStrided && y.is_contiguous_or_false() &&
                       y.suggest_memory_format() != at::MemoryFormat::Contiguous;
  if (!is_both) return y;
  // A view would restrict the caller. An untracked one is safe only if autograd has not saved y.
  return c10::GradMode::is_enabled() ? y.clone(at::MemoryFormat::Contiguous)
                                     : at::_unsafe_view_symint(y.flatten(), y.sym_sizes());
}

/// An input and its padding in numbers, for a padding that was given by name.
struct Padded {
  Padded(Tensor input, In weight, Sizes stride, Sizes dilation, std::string_view name)
      : x(std::move(input)) {
    TORCH_CHECK(name == "same" || name == "valid", "Invalid padding string: '", name, "'");
    const int64_t dims = weight.dim() - 2;
    const bool is_well_formed = dims > 0 && (dilation.size() == 1 || std::ssize(dilation) == dims);
    if (name == "valid" || !is_well_formed) return;
    TORCH_CHECK(std::ranges::all_of(stride, [](const c10::SymInt& step) { return step == 1; }),
                "padding='same' is not supported for strided convolutions");
    padding.resize(dims);
    at::SymDimVector odd(2 * dims, 0);  // As `pad` takes them: the last dim first.
    for (int64_t d = 0; d < dims; ++d) {
      const c10::SymInt both = dilation[d % dilation.size()] * (weight.sym_size(d + 2) - 1);
      padding[d] = both / 2;
      odd[2 * (dims - d) - 1] = both % 2;
    }
    if (std::ranges::any_of(odd, [](const c10::SymInt& added) { return added != 0; }))
      x = at::constant_pad_nd_symint(x, odd);
  }

  Tensor x;
  at::SymDimVector padding{0};
};

Tensor conv_block(In input, In weight, Maybe bias, Sizes stride, Sizes padding, Sizes dilation,
                  c10::SymInt groups, Maybe running_mean, Maybe running_var, Maybe norm_weight,
                  Maybe norm_bias, double eps, Maybe scale, Maybe shift, Maybe residual,
                  std::string_view addition, std::string_view activation, double negative_slope,
                  std::optional<bool> allow_tf32, std::optional<bool> benchmark,
                  std::optional<bool> deterministic, at::OptionalSymIntArrayRef output_padding,
                  std::optional<std::string_view> padding_name, bool any_layout) {
  TORCH_CHECK_VALUE(addition == "add" || addition == "add_" || addition == "radd",
                    "hotops::conv_block: unknown addition '", addition,
                    "'; expected add, add_ or radd");
  std::optional<Padded> padded;
  if (padding_name)
    padding = padded.emplace(input, weight, stride, dilation, *padding_name).padding;
  const Tensor& x = padded ? padded->x : input;
  const Convolution call{x,
                         weight,
                         given(bias),
                         stride,
                         padding,
                         dilation,
                         std::move(groups),
                         {allow_tf32, benchmark, deterministic},
                         output_padding};
  Steps steps{{given(running_mean), given(running_var), eps, given(norm_weight), given(norm_bias)},
              given(scale),
              given(shift),
              given(residual),
              addition,
              ops::conv::parse_nonlinearity(activation, negative_slope)};
  const Epilogue& norm = steps.norm;
  TORCH_CHECK_VALUE(
      steps.has_norm() || !(norm.scale.defined() || norm.shift.defined()),
      "hotops::conv_block: norm_weight and norm_bias need running_mean and running_var");

  const auto finish = [&steps, has_steps = !steps.is_empty()](Tensor y) {
    return has_steps ? without_idle_layout(steps.run(std::move(y))) : y;
  };
  const char* reason = ops::reasons::kInput;
  if (composite::may_bypass_dispatcher({x, weight, call.bias, norm.mean, norm.variance, norm.scale,
                                        norm.shift, steps.scale, steps.shift, steps.residual})) {
    const FusedConvolution ours(call, any_layout);
    reason = ours.why_stock();
    if (ours.takes_epilogue()) return finish(ours.run(take_steps(steps, call, ours)));
  }
  HOTOPS_STOCK_ROUTE(ops::conv::routes::kStock, reason);
  return finish(ops::conv::stock::convolve(call));
}

/// The common `conv_block`, for generated Python, where converting all of that one's arguments
/// takes as long as a launch. `window` is the strides, the paddings, the dilations and the groups.
Tensor short_conv_block(In x, In weight, Maybe bias, Maybe running_mean, Maybe running_var,
                        Maybe norm_weight, Maybe norm_bias, Maybe residual, at::IntArrayRef window,
                        double eps, std::string_view addition, std::string_view activation) {
  TORCH_CHECK_VALUE(window.size() % 3 == 1, "hotops::_short_conv_block: ", window, " is no window");
  const Sizes numbers = c10::fromIntArrayRefSlow(window);
  const size_t dims = window.size() / 3;
  return conv_block(x, weight, bias, numbers.slice(0, dims), numbers.slice(dims, dims),
                    numbers.slice(2 * dims, dims), numbers.back(), running_mean, running_var,
                    norm_weight, norm_bias, eps, /*scale=*/{}, /*shift=*/{}, residual, addition,
                    activation, /*negative_slope=*/0.01, /*allow_tf32=*/{}, /*benchmark=*/{},
                    /*deterministic=*/{}, /*output_padding=*/std::nullopt, /*padding_name=*/{},
                    /*any_layout=*/false);
}

/// Whether a compiler should call `conv_block` for operands like these. Their data is not read.
bool conv_gains(In x, In weight, Sizes stride, Sizes padding, Sizes dilation, c10::SymInt groups,
                bool saves_a_pass) {
  const Convolution call{x, weight, {}, stride, padding, dilation, std::move(groups), {}};
  return composite::may_bypass_dispatcher({x, weight}) &&
         FusedConvolution(call).beats_compiled_code(saves_a_pass);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  ShortConvBlock::define_composite(
      library,
      "(Tensor x, Tensor weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
      "Tensor? norm_weight, Tensor? norm_bias, Tensor? residual, int[] window, float eps, "
      "str addition, str activation) -> Tensor",
      short_conv_block);
  ConvGains::define_composite(library,
                              "(Tensor x, Tensor weight, SymInt[] stride, SymInt[] padding, "
                              "SymInt[] dilation, SymInt groups, bool saves_a_pass) -> bool",
                              conv_gains);
  ConvBlock::define_composite(
      library,
      "(Tensor x, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
      "SymInt[] dilation, SymInt groups, *, Tensor? running_mean=None, Tensor? running_var=None, "
      "Tensor? norm_weight=None, Tensor? norm_bias=None, float eps=1e-5, Tensor? scale=None, "
      "Tensor? shift=None, Tensor? residual=None, str addition=\"add\", str activation=\"none\", "
      "float negative_slope=0.01, bool? allow_tf32=None, bool? benchmark=None, "
      "bool? deterministic=None, SymInt[]? output_padding=None, str? padding_name=None, "
      "bool any_layout=False) -> Tensor",
      conv_block);
}

}  // namespace hotops::registration::conv

#pragma once

#include <optional>
#include <string_view>

#include "ops/conv/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::conv {

using In = const Tensor&;
using Maybe = const std::optional<Tensor>&;
using Sizes = c10::SymIntArrayRef;
using ops::conv::Convolution;
using ops::conv::Epilogue;

inline Tensor given(Maybe tensor) { return tensor.value_or(Tensor()); }

/// Gathers the schema's arguments for a function in ops/.
template <Tensor (*kFunction)(const Convolution&, const Epilogue&)>
Tensor conv_kernel(In x, In weight, Maybe bias, Sizes stride, Sizes padding, Sizes dilation,
                   c10::SymInt groups, Maybe scale, Maybe shift, Maybe residual,
                   std::string_view activation, std::optional<bool> allow_tf32,
                   double negative_slope) {
  return kFunction(
      {x, weight, given(bias), stride, padding, dilation, std::move(groups), {allow_tf32}},
      {.scale = given(scale),
       .shift = given(shift),
       .residual = given(residual),
       .activation = ops::conv::parse_nonlinearity(activation, negative_slope)});
}

struct Conv : Operator<Conv, Tensor(In, In, Maybe, Sizes, Sizes, Sizes, c10::SymInt, Maybe, Maybe,
                                    Maybe, std::string_view, std::optional<bool>, double)> {
  static constexpr auto kName = "hotops::conv";
  static constexpr auto stock = conv_kernel<ops::conv::stock::conv>;
};

struct ConvBlock
    : Operator<ConvBlock,
               Tensor(In, In, Maybe, Sizes, Sizes, Sizes, c10::SymInt, Maybe, Maybe, Maybe, Maybe,
                      double, Maybe, Maybe, Maybe, std::string_view, std::string_view, double,
                      std::optional<bool>, std::optional<bool>, std::optional<bool>,
                      at::OptionalSymIntArrayRef, std::optional<std::string_view>, bool)> {
  static constexpr auto kName = "hotops::conv_block";
};

struct ShortConvBlock : Operator<ShortConvBlock, Tensor(In, In, Maybe, Maybe, Maybe, Maybe, Maybe,
                                                        Maybe, at::IntArrayRef, double,
                                                        std::string_view, std::string_view)> {
  static constexpr auto kName = "hotops::_short_conv_block";
};

struct ConvGains : Operator<ConvGains, bool(In, In, Sizes, Sizes, Sizes, c10::SymInt, bool)> {
  static constexpr auto kName = "hotops::_conv_gains";
};

struct MaxPool2d : Operator<MaxPool2d, Tensor(In, at::IntArrayRef, at::IntArrayRef, at::IntArrayRef,
                                              at::IntArrayRef, bool)> {
  static constexpr auto kName = "hotops::max_pool2d";
};

}  // namespace hotops::registration::conv

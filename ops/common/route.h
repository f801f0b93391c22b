// Shows in the PyTorch profiler which code serves a call. Each family names its own routes, as
// "hotops::FAMILY/ROUTE".
#pragma once

#include <ATen/record_function.h>

/// Why a call goes to stock. `hotops optimize` reports these.
namespace hotops::ops::reasons {

inline constexpr char kDevice[] = "device";  ///< The build has no kernel for this device.
inline constexpr char kInput[] = "input";    ///< Nor for this dtype, layout or number of dims.
inline constexpr char kSize[] = "size";      ///< Stock is as fast at this size.
inline constexpr char kTf32[] = "tf32";      ///< The user allows TF32, which is faster still.
inline constexpr char kSwitch[] = "switch";  ///< HOTOPS_TENSOR_CORES is "never".

}  // namespace hotops::ops::reasons

/// Makes the rest of the scope a range with a route's name.
#define HOTOPS_ROUTE(name) RECORD_FUNCTION(name, {})

/// The same for a stock route. The range's one input is the reason, which is worked out only while
/// something records.
#define HOTOPS_STOCK_ROUTE(name, reason) RECORD_FUNCTION(name, {c10::IValue(reason)})

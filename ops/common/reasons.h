#pragma once

/// Why a call goes to stock. `hotops optimize` reports these.
namespace hotops::ops::reasons {

inline constexpr char kDevice[] = "device";  ///< The build has no kernel for this device.
inline constexpr char kInput[] = "input";    ///< Nor for this dtype, layout or number of dims.
inline constexpr char kSize[] = "size";      ///< Stock is as fast at this size.
inline constexpr char kTf32[] = "tf32";      ///< The user allows TF32, which is faster still.
inline constexpr char kSwitch[] = "switch";  ///< A setting turns our kernel off.

}  // namespace hotops::ops::reasons

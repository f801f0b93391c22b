#pragma once

namespace hotops::ops {

/// Whether the architectures that were compiled include one that the current device can run.
bool runs_on_current_device();

}  // namespace hotops::ops

// Takes the place of cuda_backend.cpp in a build without the CUDA Toolkit.
#include "graphs/replay/backend.h"

namespace hotops::graphs::replay {

std::shared_ptr<const Backend> cuda_backend(c10::DeviceIndex /*device*/) {
  throw Obstacle("hotops was built without CUDA");
}

}  // namespace hotops::graphs::replay

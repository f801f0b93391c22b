// libzip does its input and output through "sources", which are C callbacks. This adapts a class.
#pragma once

#include <zip.h>

#include <exception>
#include <memory>
#include <new>

namespace hotops::graphs {

class ZipSource {
 public:
  ZipSource(const ZipSource&) = delete;
  ZipSource& operator=(const ZipSource&) = delete;
  virtual ~ZipSource() = default;

  using Handle = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

  /// What libzip takes. This object must outlive it.
  Handle handle() {
    Handle source(zip_source_function_create(callback, this, nullptr), zip_source_free);
    if (!source) throw std::bad_alloc();
    return source;
  }

  /// An exception cannot pass through libzip, so it fails the command and waits here.
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 protected:
  ZipSource(uint64_t size, int64_t commands) : size_(size), commands_(commands) {}

  /// One of the commands that zip_source_function(3) lists, but for those that all sources share.
  virtual int64_t serve(zip_source_cmd_t command, void* data, uint64_t length) = 0;

 private:
  static zip_int64_t callback(void* state, void* data, zip_uint64_t length,
                              zip_source_cmd_t command) {
    auto& self = *static_cast<ZipSource*>(state);
    if (command == ZIP_SOURCE_SUPPORTS) return self.commands_;
    if (command == ZIP_SOURCE_ERROR) {
      const zip_error_t error{ZIP_ER_INTERNAL, 0, nullptr};
      return zip_error_to_data(&error, data, length);
    }
    if (command == ZIP_SOURCE_STAT) {
      auto& status = *static_cast<zip_stat_t*>(data);
      status.size = self.size_;
      status.valid |= ZIP_STAT_SIZE;
      return sizeof status;
    }
    try {
      return self.serve(command, data, length);
    } catch (...) {
      self.thrown_ = std::current_exception();
      return -1;
    }
  }

  uint64_t size_;
  int64_t commands_;
  std::exception_ptr thrown_;
};

}  // namespace hotops::graphs

// A file that appears whole or not at all.
#pragma once

#include <filesystem>
#include <memory>
#include <ostream>

namespace hotops::graphs {

/// Until `commit`, the content has no name in the folder, so neither an exception nor a signal
/// harms an existing file or leaves a partial one. Failures throw InputError.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Can seek, and never fails, since libtorch's writers abort when a stream does. `staged` and
  /// `commit` report the first write that went wrong.
  std::ostream& stream() { return stream_; }

  /// A path from which this process can read the content back.
  const std::filesystem::path& staged();

  void commit();

 private:
  class Buffer;

  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;     // `path_` behind any symbolic links
  std::filesystem::path temporary_;  // the name from which the content is renamed
  std::filesystem::path staged_;
  std::unique_ptr<Buffer> buffer_;
  std::ostream stream_{nullptr};
};

}  // namespace hotops::graphs

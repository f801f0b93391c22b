// A file that appears whole or not at all.
#pragma once

#include <filesystem>
#include <fstream>

namespace hotops::graphs {

/// Until `commit`, the content has no name in the folder, so neither an exception nor a signal
/// harms an existing file or leaves a partial one. Failures throw InputError.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// A failed write does not throw here; `staged` and `commit` report it.
  std::ostream& stream() { return stream_; }

  /// Flushes, and returns a path from which this process can read the content back.
  const std::filesystem::path& staged();

  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;     // `path_` behind any symbolic links
  std::filesystem::path temporary_;  // the name from which the content is renamed
  std::filesystem::path staged_;
  int descriptor_ = -1;
  std::ofstream stream_;
};

}  // namespace hotops::graphs

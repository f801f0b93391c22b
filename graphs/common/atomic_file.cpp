#include "graphs/common/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>

#include "hotops/errors.h"

namespace hotops::graphs {

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path_, error), error);
  errno = error.value();
  if (error) fail();
  struct stat old{};
  const bool exists = ::stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    throw InputError(path_.string() + ": cannot write: not a regular file");
  }
  if (exists && ::access(target_.c_str(), W_OK) != 0) fail();

  const std::filesystem::path folder = target_.parent_path();
  temporary_ = folder / (".hotops-" + std::to_string(std::random_device()()));
  if (std::filesystem::exists("/proc/self/fd", error)) {
    descriptor_ = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    staged_ = "/proc/self/fd/" + std::to_string(descriptor_);
  }
  if (descriptor_ < 0) {  // NFS, for one, has no unnamed files.
    descriptor_ = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    staged_ = temporary_;
  }
  if (descriptor_ < 0) fail();
  stream_.open(staged_, std::ios::binary);
  if (exists) ::fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  ::close(descriptor_);
  ::unlink(temporary_.c_str());
}

const std::filesystem::path& AtomicFile::staged() {
  if (stream_.flush()) return staged_;
  // A stream does not keep the reason, so meet the obstacle once more.
  if (::lseek(descriptor_, 0, SEEK_END) >= 0 && ::write(descriptor_, "", 1) == 1) errno = EIO;
  fail();
}

void AtomicFile::commit() {
  staged();
  if (::fsync(descriptor_) != 0) fail();
  if (staged_ != temporary_ &&
      ::linkat(AT_FDCWD, staged_.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail();
  }
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail();
}

void AtomicFile::fail() const {
  const std::string reason = std::strerror(errno);
  throw InputError(path_.string() + ": cannot write: " + reason);
}

}  // namespace hotops::graphs

#include "graphs/common/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

#include "hotops/errors.h"

namespace hotops::graphs {
namespace {

/// The file that writing to `path` would reach, whether or not it exists yet.
std::filesystem::path behind_links(const std::filesystem::path& path, std::error_code& error) {
  // This fails on a loop of links, and stops at a link whose target is missing.
  std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (error) return {};
  std::error_code not_a_link;
  const std::filesystem::path next = std::filesystem::read_symlink(target, not_a_link);
  if (not_a_link) return target;
  const std::filesystem::path folder = (target.parent_path() / next).parent_path();
  target = std::filesystem::canonical(folder, error) / next.filename();
  return error ? target : behind_links(target, error);
}

/// Keeps a file off the descriptors of closed standard streams, where printing would reach it.
int above_standard_streams(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int moved = ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(descriptor);
  return moved;
}

}  // namespace

/// Writes straight to a descriptor. After an error it keeps that, and drops what follows.
class AtomicFile::Buffer final : public std::streambuf {
 public:
  explicit Buffer(int descriptor) : descriptor_(descriptor) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() override { ::close(descriptor_); }

  int descriptor() const { return descriptor_; }
  int error() const { return error_; }

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    for (std::streamsize done = 0; done < count && error_ == 0;) {
      const ssize_t written = ::pwrite(descriptor_, bytes + done, count - done, position_ + done);
      if (written < 0 && errno != EINTR) error_ = errno;
      done += std::max<ssize_t>(written, 0);
    }
    position_ += count;
    size_ = std::max(size_, position_);
    return count;
  }
  int_type overflow(int_type character) override {
    const char byte = traits_type::to_char_type(character);
    if (character != traits_type::eof()) xsputn(&byte, 1);
    return traits_type::not_eof(character);
  }
  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode /*mode*/) override {
    position_ = offset + (from == std::ios::beg ? 0 : from == std::ios::cur ? position_ : size_);
    return position_;
  }

  int descriptor_;
  int error_ = 0;
  off_t position_ = 0;
  off_t size_ = 0;
};

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  target_ = behind_links(path_, error);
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
  int descriptor = -1;
  if (std::filesystem::exists("/proc/self/fd", error)) {
    descriptor =
        above_standard_streams(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
    staged_ = "/proc/self/fd/" + std::to_string(descriptor);
  }
  if (descriptor < 0) {  // NFS, for one, has no unnamed files.
    descriptor = above_standard_streams(
        ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666));
    staged_ = temporary_;
  }
  if (descriptor < 0) fail();
  if (exists) ::fchmod(descriptor, old.st_mode & 0777);
  buffer_ = std::make_unique<Buffer>(descriptor);
  stream_.rdbuf(buffer_.get());
}

AtomicFile::~AtomicFile() {
  buffer_.reset();
  ::unlink(temporary_.c_str());
}

const std::filesystem::path& AtomicFile::staged() {
  errno = buffer_->error();
  if (errno != 0) fail();
  return staged_;
}

void AtomicFile::commit() {
  staged();
  if (::fsync(buffer_->descriptor()) != 0) fail();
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

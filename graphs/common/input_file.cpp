#include "graphs/common/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace hotops::graphs {

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

std::string little_endian_bytes(uint64_t value, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

InputFile::InputFile(const std::filesystem::path& path) : path_(path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) refuse(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) refuse("is a folder, not a file");
  if (!S_ISREG(status.st_mode)) refuse("is a pipe or device; save its content to a file first");
  if (status.st_size == 0) refuse("the file is empty");
  size_ = status.st_size;
  descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) refuse(std::strerror(errno));
}

InputFile::~InputFile() { ::close(descriptor_); }

std::string InputFile::head() const {
  return FileStream(*this).text(std::min<uint64_t>(size_, 4096), "the header");
}

void InputFile::read(uint64_t offset, void* destination, uint64_t count) const {
  for (uint64_t done = 0; done < count;) {
    const ssize_t got = ::pread(descriptor_, static_cast<char*>(destination) + done, count - done,
                                static_cast<off_t>(offset + done));
    if (got == 0) refuse("truncated: the file ends early");
    if (got < 0 && errno != EINTR) refuse(std::strerror(errno));
    done += std::max<ssize_t>(got, 0);
  }
}

void ByteStream::require(uint64_t count, std::string_view what) const {
  if (count > remaining_) {
    refuse("truncated: ", what, " needs ", counted(count, "byte"), ", with ", remaining_, " left");
  }
}

void ByteStream::read(void* destination, uint64_t count) {
  require(count, "the data");
  if (count == 0) return;
  remaining_ -= count;
  fill(destination, count);
}

std::string ByteStream::text(uint64_t count, std::string_view what) {
  require(count, what);
  if (count > kMaxTextBytes) refuse(what, " has ", count, " bytes; the limit is ", kMaxTextBytes);
  std::string result(count, '\0');
  read(result.data(), count);
  return result;
}

FileStream::FileStream(const InputFile& file, uint64_t offset)
    : ByteStream(file.size() - std::min(offset, file.size())), file_(file), offset_(offset) {}

void FileStream::fill(void* destination, uint64_t count) {
  file_.read(offset_, destination, count);
  offset_ += count;
}

}  // namespace hotops::graphs

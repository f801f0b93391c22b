#include <zlib.h>

#include "graphs/common/zip.h"

namespace hotops::graphs {
namespace {

constexpr uint64_t kZip64Version = 45;
constexpr uint64_t kUtf8Names = 1 << 11;
constexpr uint64_t kFirstDate = 0x21;  // 1980-01-01, so that equal content gives equal files

std::string u16(uint64_t value) { return little_endian_bytes(value, 2); }
std::string u32(uint64_t value) { return little_endian_bytes(value, 4); }
std::string u64(uint64_t value) { return little_endian_bytes(value, 8); }

}  // namespace

std::string little_endian_bytes(uint64_t value, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

void ZipWriter::add(const std::string& name, const std::function<void(const Sink&)>& produce) {
  if (name.size() > 0xffff) refuse("a name of ", name.size(), " bytes is too long for a zip file");
  uint64_t size = 0;
  uLong checksum = 0;
  produce([&](std::string_view bytes) {
    size += bytes.size();
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  });
  const std::string shared = u16(kZip64Version) + u16(kUtf8Names) + u16(/*method*/ 0) +
                             u16(/*time*/ 0) + u16(kFirstDate) + u32(checksum) + u32(kSeeZip64) +
                             u32(kSeeZip64) + u16(name.size());
  const std::string sizes = u64(size) + u64(size);
  const std::string no_comment_disk_or_attributes(10, '\0');
  directory_ += std::string(zip_signature::kDirectoryEntry) + u16(kZip64Version) + shared +
                u16(28) + no_comment_disk_or_attributes + u32(kSeeZip64) + name + u16(1) + u16(24) +
                sizes + u64(offset_);
  ++count_;
  write(std::string(zip_signature::kMember) + shared + u16(20) + name + u16(1) + u16(16) + sizes);
  produce([this](std::string_view bytes) { write(bytes); });
}

void ZipWriter::finish() {
  const uint64_t start = offset_;
  write(directory_);
  const uint64_t end = offset_;
  write(std::string(zip_signature::kEnd64) + u64(44) + u16(kZip64Version) + u16(kZip64Version) +
        u64(/*disks*/ 0) + u64(count_) + u64(count_) + u64(directory_.size()) + u64(start));
  write(std::string(zip_signature::kEnd64Locator) + u32(/*disk*/ 0) + u64(end) + u32(/*disks*/ 1));
  write(std::string(zip_signature::kEnd) + u32(/*disks*/ 0) + u16(0xffff) + u16(0xffff) +
        u32(kSeeZip64) + u32(kSeeZip64) + u16(/*comment*/ 0));
}

void ZipWriter::write(std::string_view bytes) {
  out_ << bytes;
  offset_ += bytes.size();
}

}  // namespace hotops::graphs

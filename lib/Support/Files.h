//===- Files.h - Reads files, and writes them whole or not at all ---------===//

#ifndef SUFFUSE_LIB_SUPPORT_FILES_H
#define SUFFUSE_LIB_SUPPORT_FILES_H

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace suffuse {

/// Closes a file descriptor, unless it is negative.
class FileDescriptor {
public:
  explicit FileDescriptor(int descriptor) : descriptor(descriptor) {}
  FileDescriptor(const FileDescriptor &) = delete;
  FileDescriptor &operator=(const FileDescriptor &) = delete;
  ~FileDescriptor();

  int get() const { return descriptor; }
  /// On failure returns false and leaves the cause in `errno`.
  bool write(std::span<const uint8_t> bytes) const;

private:
  int descriptor;
};

/// A file that stays open, so that replacing or removing it changes nothing. It
/// is read and not mapped, since someone may also write into it.
class InputFile {
public:
  /// A pipe is read whole at once.
  explicit InputFile(const std::filesystem::path &path);
  explicit InputFile(std::span<const uint8_t> bytes);

  int64_t getSize() const { return size; }
  /// Throws if the file has changed since it was opened. Threads may share it.
  void read(int64_t offset, std::span<std::byte> target) const;
  /// The first `count` bytes, or all if there are fewer.
  std::vector<uint8_t> readFirst(int64_t count = INT64_MAX) const;

private:
  std::filesystem::path path;
  FileDescriptor file;
  int64_t size = 0;
  timespec modified{};
  /// What a pipe has given.
  std::optional<std::vector<uint8_t>> contents;
};

/// Several files that appear together. Each is written under a temporary name
/// first, so until `commit` whatever stood under its real name stays whole.
/// Devices and pipes are written in place, and symbolic links are followed.
class FileTransaction {
public:
  FileTransaction() = default;
  FileTransaction(const FileTransaction &) = delete;
  FileTransaction &operator=(const FileTransaction &) = delete;
  ~FileTransaction();

  /// `bytes` must stay alive until `commit`. Returns the temporary name, under
  /// which more may be written, or nothing for a device or a pipe.
  std::optional<std::filesystem::path> add(const std::filesystem::path &path,
                                           std::span<const uint8_t> bytes);
  void commit();

private:
  struct Replacement {
    std::filesystem::path temporary, target;
  };
  struct Stream {
    std::filesystem::path path;
    std::span<const uint8_t> bytes;
  };
  std::vector<Replacement> replacements;
  std::vector<Stream> streams;
};

/// Writes into the temporary file of a transaction, which may be that of
/// another process. Messages give its real name.
class FilePatch {
public:
  FilePatch(const std::filesystem::path &temporary, std::filesystem::path name);

  void write(int64_t offset, std::span<const std::byte> bytes) const;
  /// The bytes are stored when this returns.
  void flush() const;

private:
  std::filesystem::path name;
  FileDescriptor file;
};

/// Throws what writing `path` would, as far as can be told beforehand.
void checkWritable(const std::filesystem::path &path);

/// Throws if `bytes` are the few lines that Git LFS leaves in place of a file.
void refuseLfsPointer(std::span<const uint8_t> bytes);

/// Throws if `path`, which is to hold the format whose usual ending is
/// `ending`, has the ending of another. One that names no format, such as
/// ".v2", is fine.
void checkEnding(const std::filesystem::path &path, std::string_view ending);

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_FILES_H

//===- Files.cpp - Reads files, and writes them whole or not at all -------===//

#include "lib/Support/Files.h"

#include "lib/Support/Fail.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <random>

namespace fs = std::filesystem;

namespace suffuse {

[[noreturn]] static void failTo(std::string_view verb, const fs::path &path,
                                int cause = errno) {
  fail("cannot {} '{}': {}", verb, path.string(),
       std::generic_category().message(cause));
}

FileDescriptor::~FileDescriptor() {
  if (descriptor >= 0)
    close(descriptor);
}

bool FileDescriptor::write(std::span<const uint8_t> bytes) const {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0)
      return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

InputFile::InputFile(const fs::path &path)
    : path(path), file(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0)
    failTo("read", path);
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
    fail("cannot read '{}': it is a device, not a file", path.string());
  size = status.st_size;
  modified = status.st_mtim;
  if (S_ISREG(status.st_mode) && size > 0)
    return;

  contents.emplace();
  std::array<uint8_t, 1 << 16> block;
  while (ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0)
      failTo("read", path);
    contents->insert(contents->end(), block.begin(), block.begin() + count);
  }
  size = std::ssize(*contents);
}

InputFile::InputFile(std::span<const uint8_t> bytes)
    : file(-1), size(std::ssize(bytes)),
      contents(std::in_place, bytes.begin(), bytes.end()) {}

void InputFile::read(int64_t offset, std::span<std::byte> target) const {
  if (contents) {
    std::ranges::copy(
        std::as_bytes(std::span(*contents)).subspan(offset, target.size()),
        target.begin());
    return;
  }
  for (ssize_t count = 1; count > 0 && !target.empty(); offset += count) {
    count = pread(file.get(), target.data(), target.size(), offset);
    if (count < 0)
      failTo("read", path);
    target = target.subspan(count);
  }
  // A write changes the time first, so this sees any that the read could have.
  struct stat status{};
  if (fstat(file.get(), &status) != 0)
    failTo("read", path);
  if (!target.empty() || status.st_size != size ||
      status.st_mtim.tv_sec != modified.tv_sec ||
      status.st_mtim.tv_nsec != modified.tv_nsec)
    fail("cannot read '{}': it has been written to since it was opened; load "
         "it again",
         path.string());
}

std::vector<uint8_t> InputFile::readFirst(int64_t count) const {
  std::vector<uint8_t> bytes(std::min(count, size));
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

/// The regular file, existing or not, that `path` leads to. There is none for a
/// device, a pipe, or a link that names an open descriptor as /dev/stdout does.
static std::optional<fs::path> findReplaceable(const fs::path &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode))
      failTo("write", path, EISDIR);
    if (access(path.c_str(), W_OK) != 0)
      failTo("write", path);
    if (!S_ISREG(status.st_mode))
      return std::nullopt;
  } else if (errno != ENOENT || !path.has_filename()) {
    failTo("write", path);
  }

  fs::path target = path;
  while (true) {
    std::error_code notLink;
    fs::path link = fs::read_symlink(target, notLink);
    if (notLink)
      return target;
    fs::path folder = target.parent_path() / ".";
    struct statfs system{};
    if (statfs(folder.c_str(), &system) == 0 &&
        system.f_type == PROC_SUPER_MAGIC)
      return std::nullopt;
    target = target.parent_path() / link;
  }
}

FileTransaction::~FileTransaction() {
  for (const Replacement &replacement : replacements)
    unlink(replacement.temporary.c_str());
}

std::optional<fs::path> FileTransaction::add(const fs::path &path,
                                             std::span<const uint8_t> bytes) {
  std::optional<fs::path> target = findReplaceable(path);
  if (!target) {
    streams.push_back({path, bytes});
    return std::nullopt;
  }
  std::random_device random;
  fs::path temporary =
      target->parent_path() /
      fmt::format(".suffuse-{:08x}{:08x}.tmp", random(), random());
  FileDescriptor file(
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0)
    failTo("write", path);
  replacements.push_back({temporary, *target});
  // A file that was private stays so.
  if (struct stat old{}; stat(target->c_str(), &old) == 0)
    fchmod(file.get(), old.st_mode & ACCESSPERMS);
  // Network file systems report a full disk only when they flush.
  if (!file.write(bytes) || (!bytes.empty() && fdatasync(file.get()) != 0))
    failTo("write", path);
  return temporary;
}

void FileTransaction::commit() {
  // Streams go first, since they are what can still run out of space.
  for (const Stream &stream : streams) {
    FileDescriptor file(
        open(stream.path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (file.get() < 0 || !file.write(stream.bytes))
      failTo("write", stream.path);
  }
  streams.clear();
  for (const auto &[temporary, target] : replacements)
    if (rename(temporary.c_str(), target.c_str()) != 0)
      failTo("write", target);
  replacements.clear();
}

FilePatch::FilePatch(const fs::path &temporary, fs::path name)
    : name(std::move(name)),
      file(open(temporary.c_str(), O_WRONLY | O_CLOEXEC)) {
  if (file.get() < 0)
    failTo("write", this->name);
}

void FilePatch::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    ssize_t count = pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (count < 0)
      failTo("write", name);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void FilePatch::flush() const {
  if (fdatasync(file.get()) != 0)
    failTo("write", name);
}

void checkWritable(const fs::path &path) { FileTransaction().add(path, {}); }

void refuseLfsPointer(std::span<const uint8_t> bytes) {
  std::string_view text(reinterpret_cast<const char *>(bytes.data()),
                        bytes.size());
  if (text.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer; fetch the real file with 'git lfs pull'");
}

/// Each between spaces.
constexpr std::string_view knownEndings =
    // Arrays and fields.
    " .npy .npz .nc .nc3 .nc4 .cdf .netcdf .h5 .hdf .hdf4 .hdf5 .he5 .zarr "
    ".grib .grib1 .grib2 .grb .grb2 .mat .fits .nii .mrc .vtk .vti .vtu .raw "
    // Tables and text.
    ".csv .tsv .txt .json .jsonl .yaml .yml .toml .xml .html .md .parquet "
    ".arrow .feather .xls .xlsx .pb .pftrace .perfetto-trace "
    // Pictures, video and sound.
    ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .avif .heic .exr .hdr .ppm "
    ".pgm .svg .pdf .mp4 .mov .mkv .avi .webm .wav .mp3 .flac .ogg "
    // Models and programs.
    ".sfb .safetensors .pt .pth .pt2 .ckpt .pkl .pickle .onnx .gguf .tflite "
    ".engine .mlir .ptx .cubin .so "
    // Archives.
    ".zip .gz .bz2 .xz .zst .tar .tgz .7z ";

void checkEnding(const std::filesystem::path &path, std::string_view ending) {
  std::string given = path.extension();
  std::ranges::transform(given, given.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  bool isText = given == ".txt" && ending == ".json";
  if (given != ending && !isText &&
      knownEndings.find(' ' + given + ' ') != std::string_view::npos)
    fail("cannot write '{}': that name is for another format; end it in {}",
         path.string(), ending);
}

} // namespace suffuse

//===- FileNames.h - What the ending of a file's name promises ------------===//

#ifndef SUFFUSE_LIB_SUPPORT_FILENAMES_H
#define SUFFUSE_LIB_SUPPORT_FILENAMES_H

#include <filesystem>

namespace suffuse {

/// Throws if `path`, which is to hold the format whose usual ending is
/// `ending`, has the ending of another. One that names no format, such as
/// ".v2", is fine.
void checkEnding(const std::filesystem::path &path, std::string_view ending);

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_FILENAMES_H

//===- FileNames.cpp - What the ending of a file's name promises ----------===//

#include "lib/Support/FileNames.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <cctype>

namespace suffuse {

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

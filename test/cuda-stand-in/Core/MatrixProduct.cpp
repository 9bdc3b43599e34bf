//===- MatrixProduct.cpp - The inner loop of matmul and convolution -------===//

#include "test/cuda-stand-in/Core/MatrixProduct.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

namespace suffuse::standin {
namespace {

/// A tile of sums that fits in the vector registers.
constexpr int64_t tileRows = 4;
constexpr int64_t tileColumns = 16;
using TileRow [[gnu::vector_size(tileColumns * sizeof(float))]] = float;

} // namespace

int64_t chooseCut(int64_t terms,
                  std::initializer_list<std::vector<int64_t>> sizes) {
  return static_cast<int64_t>(
      std::hash<std::string>()(fmt::format("{}", fmt::join(sizes, ""))) %
      terms);
}

PackedMatrix::PackedMatrix(const float *values, int64_t depth, int64_t columns,
                           int64_t cut)
    : depth(depth), columns(columns), cut(cut),
      panels((columns + tileColumns - 1) / tileColumns * tileColumns * depth) {
  for (int64_t n = 0; n < columns; ++n)
    for (int64_t k = 0; k < depth; ++k)
      panels[(n / tileColumns * depth + k) * tileColumns + n % tileColumns] =
          values[k + n * depth];
}

void PackedMatrix::multiply(const float *left, int64_t rows, float *result,
                            int64_t resultStride) const {
  for (int64_t row = 0; row < rows; row += tileRows) {
    // A tile at the edge repeats the last row.
    const float *inputs[tileRows];
    for (int64_t i = 0; i < tileRows; ++i)
      inputs[i] = left + std::min(row + i, rows - 1) * depth;
    for (int64_t column = 0; column < columns; column += tileColumns) {
      const float *panel = &panels[column * depth];
      TileRow sums[tileRows] = {};
      for (auto [begin, end] :
           {std::pair<int64_t, int64_t>(0, cut), {cut, depth}}) {
        TileRow part[tileRows] = {};
        for (int64_t k = begin; k < end; ++k) {
          TileRow weights;
          std::memcpy(&weights, panel + k * tileColumns, sizeof weights);
          for (int64_t i = 0; i < tileRows; ++i)
            part[i] += inputs[i][k] * weights;
        }
        for (int64_t i = 0; i < tileRows; ++i)
          sums[i] += part[i];
      }
      float tile[tileRows][tileColumns];
      std::memcpy(tile, sums, sizeof tile);
      for (int64_t i = 0; i < std::min(tileRows, rows - row); ++i)
        std::copy_n(tile[i], std::min(tileColumns, columns - column),
                    result + (row + i) * resultStride + column);
    }
  }
}

} // namespace suffuse::standin

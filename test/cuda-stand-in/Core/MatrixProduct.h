//===- MatrixProduct.h - The inner loop of matmul and convolution ---------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_MATRIXPRODUCT_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_MATRIXPRODUCT_H

#include <cstdint>
#include <vector>

namespace suffuse::standin {

/// A right-hand matrix, packed once for any number of products.
class PackedMatrix {
public:
  /// Element (k, n) is `values[k + n * depth]`.
  PackedMatrix(const float *values, int64_t depth, int64_t columns);

  /// Multiplies `rows` dense rows of `left` by this matrix.
  void multiply(const float *left, int64_t rows, float *result,
                int64_t resultStride) const;

private:
  int64_t depth, columns;
  std::vector<float> panels;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_MATRIXPRODUCT_H

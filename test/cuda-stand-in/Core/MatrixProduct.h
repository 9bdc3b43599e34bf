//===- MatrixProduct.h - The inner loop of matmul and convolution ---------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_MATRIXPRODUCT_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_MATRIXPRODUCT_H

#include <cstdint>
#include <vector>

namespace suffuse::standin {

/// A real library chooses its kernel, and with it the order of a sum, by all of
/// a call's sizes. So does this choose where a sum of `terms` is cut in two.
int64_t chooseCut(int64_t terms,
                  std::initializer_list<std::vector<int64_t>> sizes);

/// A right-hand matrix, packed once for any number of products.
class PackedMatrix {
public:
  /// Element (k, n) is `values[k + n * depth]`. The terms before `cut`
  /// and the rest are summed apart.
  PackedMatrix(const float *values, int64_t depth, int64_t columns,
               int64_t cut);

  /// Multiplies `rows` dense rows of `left` by this matrix.
  void multiply(const float *left, int64_t rows, float *result,
                int64_t resultStride) const;

private:
  int64_t depth, columns, cut;
  std::vector<float> panels;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_MATRIXPRODUCT_H

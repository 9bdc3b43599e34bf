//===- Tensor.h - The operands of library calls ---------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_TENSOR_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_TENSOR_H

#include "test/cuda-stand-in/Core/Memory.h"

#include <span>

namespace suffuse::standin {

/// E4M3 is only ever read.
enum class ElementType { F32, F16, Bf16, E4M3 };

/// A strided view of device memory. Library calls compute on dense f32 copies.
struct Tensor {
  ElementType type = ElementType::F32;
  /// Strides count elements.
  std::vector<int64_t> sizes, strides;
  uint64_t address = 0;

  unsigned getElementBytes() const {
    return type == ElementType::F32 ? 4 : type == ElementType::E4M3 ? 1 : 2;
  }
  int64_t getElementCount() const;
  Tensor at(const void *pointer) const;
  /// Dimension i of the result is dimension `order[i]` of this one.
  Tensor permute(std::span<const int> order) const;
  /// The bytes that hold elements, in ascending order of their starts.
  std::vector<Range> getRanges() const;
  /// Whether two elements share a place.
  bool overlapsItself() const;
};

/// Faults unless the tensor is aligned and inside one allocation of `device`.
void checkPointer(const Tensor &tensor, std::string_view name, int device,
                  uint64_t alignment);
void requireDisjoint(const Tensor &written, std::string_view writtenName,
                     const Tensor &other, std::string_view otherName);

/// Scratch memory for a library, of which nothing survives the call.
struct Workspace {
  uint64_t address = 0;
  uint64_t size = 0;

  /// Faults unless it is large enough, aligned, and apart from the operands.
  void check(uint64_t neededBytes, int device, uint64_t alignment,
             std::initializer_list<const Tensor *> operands) const;
  void clobber(const Operation &operation) const;
};

/// The elements in row-major order.
std::vector<float> loadTensor(const Operation &operation, const Tensor &tensor,
                              bool roundsToTf32 = false);
void storeTensor(const Operation &operation, const Tensor &tensor,
                 std::span<const float> values);
/// `values = alpha * values + beta * prior`. With a zero beta, nothing is read.
void blend(const Operation &operation, std::span<float> values, float alpha,
           const Tensor &prior, float beta);

/// Reads alpha or beta, which must be on the host.
float readScale(const void *pointer);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_TENSOR_H

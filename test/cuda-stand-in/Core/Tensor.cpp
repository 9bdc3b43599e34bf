//===- Tensor.cpp - The operands of library calls -------------------------===//

#include "test/cuda-stand-in/Core/Tensor.h"
#include "test/cuda-stand-in/Core/Floats.h"
#include "test/cuda-stand-in/Core/Machine.h"

#include <cstring>
#include <numeric>

namespace suffuse::standin {
namespace {

/// Calls `body` with the offset of each element, in row-major order.
template <typename Body>
void forEachOffset(std::span<const int64_t> sizes,
                   std::span<const int64_t> strides, int64_t offset,
                   const Body &body) {
  if (sizes.empty())
    return body(offset);
  for (int64_t index = 0; index < sizes[0]; ++index, offset += strides[0]) {
    if (sizes.size() == 1)
      body(offset);
    else
      forEachOffset(sizes.subspan(1), strides.subspan(1), offset, body);
  }
}

float decode(ElementType type, const uint8_t *base, int64_t offset) {
  if (type == ElementType::F32)
    return reinterpret_cast<const float *>(base)[offset];
  if (type == ElementType::E4M3)
    return decodeE4M3(base[offset]);
  uint16_t bits = reinterpret_cast<const uint16_t *>(base)[offset];
  return type == ElementType::F16 ? decodeF16(bits) : decodeBf16(bits);
}

void encode(ElementType type, uint8_t *base, int64_t offset, float value) {
  if (type == ElementType::F32)
    reinterpret_cast<float *>(base)[offset] = value;
  else
    reinterpret_cast<uint16_t *>(base)[offset] =
        type == ElementType::F16 ? encodeF16(value) : encodeBf16(value);
}

bool overlap(const std::vector<Range> &left, const std::vector<Range> &right) {
  auto a = left.begin(), b = right.begin();
  while (a != left.end() && b != right.end()) {
    if (a->end <= b->begin)
      ++a;
    else if (b->end <= a->begin)
      ++b;
    else
      return true;
  }
  return false;
}

uint8_t *getBase(const Operation &operation, const Tensor &tensor) {
  return Machine::get()
      .memory.locate(operation.work->device, tensor.address, 1)
      .getBytes(tensor.address);
}

} // namespace

int64_t Tensor::getElementCount() const {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Tensor Tensor::at(const void *pointer) const {
  return {type, sizes, strides, reinterpret_cast<uint64_t>(pointer)};
}

Tensor Tensor::permute(std::span<const int> order) const {
  Tensor result{type, {}, {}, address};
  for (int dim : order) {
    result.sizes.push_back(sizes[dim]);
    result.strides.push_back(strides[dim]);
  }
  return result;
}

std::vector<Range> Tensor::getRanges() const {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order,
                [&](int dim) { return sizes[dim] == 1 || strides[dim] == 0; });
  std::ranges::sort(order, std::greater(),
                    [&](int dim) { return strides[dim]; });
  int64_t run = 1;
  for (; !order.empty() && strides[order.back()] == run; order.pop_back())
    run *= sizes[order.back()];

  Tensor outer = permute(order);
  std::vector<Range> ranges;
  forEachOffset(outer.sizes, outer.strides, 0, [&](int64_t offset) {
    ranges.push_back({address + offset * getElementBytes(),
                      address + (offset + run) * getElementBytes()});
  });
  std::ranges::sort(ranges, {}, &Range::begin);
  return ranges;
}

bool Tensor::overlapsItself() const {
  uint64_t bytes = 0, end = 0;
  for (Range range : getRanges()) {
    if (range.begin < end)
      return true;
    end = range.end;
    bytes += range.size();
  }
  return bytes != getElementCount() * getElementBytes();
}

void checkPointer(const Tensor &tensor, std::string_view name, int device,
                  uint64_t alignment) {
  alignment = std::max<uint64_t>(alignment, tensor.getElementBytes());
  if (tensor.address % alignment != 0)
    fail(CUDA_ERROR_MISALIGNED_ADDRESS,
         "{} is misaligned: {:#x} is no multiple of {}", name, tensor.address,
         alignment);
  int64_t span = 1;
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim)
    span += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  try {
    Machine::get().memory.locate(device, tensor.address,
                                 span * tensor.getElementBytes());
  } catch (const Fault &fault) {
    throw fault.within(name);
  }
}

void requireDisjoint(const Tensor &written, std::string_view writtenName,
                     const Tensor &other, std::string_view otherName) {
  require(!overlap(written.getRanges(), other.getRanges()), "{} overlaps {}",
          writtenName, otherName);
}

void Workspace::check(uint64_t neededBytes, int device, uint64_t alignment,
                      std::initializer_list<const Tensor *> operands) const {
  require(size >= neededBytes, "the workspace has {} bytes, and needs {}", size,
          neededBytes);
  if (size == 0)
    return;
  require(address % alignment == 0,
          "the workspace is misaligned: {:#x} is no multiple of {}", address,
          alignment);
  Machine::get().memory.locate(device, address, size);
  for (const Tensor *operand : operands)
    require(!overlap({{address, address + size}}, operand->getRanges()),
            "the workspace overlaps an operand");
}

void Workspace::clobber(const Operation &operation) const {
  if (size > 0)
    Machine::get().memory.clobber(operation, {address, address + size});
}

std::vector<float> loadTensor(const Operation &operation, const Tensor &tensor,
                              bool roundsToTf32) {
  for (Range range : tensor.getRanges())
    Machine::get().memory.read(operation, range);
  const uint8_t *base = getBase(operation, tensor);
  std::vector<float> values(tensor.getElementCount());
  float *next = values.data();
  forEachOffset(tensor.sizes, tensor.strides, 0, [&](int64_t offset) {
    *next++ = decode(tensor.type, base, offset);
  });
  if (roundsToTf32)
    std::ranges::transform(values, values.begin(), roundToTf32);
  return values;
}

void storeTensor(const Operation &operation, const Tensor &tensor,
                 std::span<const float> values) {
  for (Range range : tensor.getRanges())
    Machine::get().memory.write(operation, range);
  uint8_t *base = getBase(operation, tensor);
  const float *next = values.data();
  forEachOffset(tensor.sizes, tensor.strides, 0, [&](int64_t offset) {
    encode(tensor.type, base, offset, *next++);
  });
}

void blend(const Operation &operation, std::span<float> values, float alpha,
           const Tensor &prior, float beta) {
  for (float &value : values)
    value *= alpha;
  if (beta == 0)
    return;
  std::vector<float> priorValues = loadTensor(operation, prior);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] += beta * priorValues[index];
}

float readScale(const void *pointer) {
  require(!Machine::get().memory.isDeviceAddress(pointer),
          "alpha and beta must be in host memory");
  return deref(static_cast<const float *>(pointer));
}

} // namespace suffuse::standin

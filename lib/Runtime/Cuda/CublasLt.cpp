//===- CublasLt.cpp - Matmul through cuBLASLt -----------------------------===//
//
// cuBLASLt is column-major, so it sees each of our matrices transposed. We ask
// it for result^T = rhs^T lhs^T: its A is our rhs, and its B our lhs.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Cuda/CublasLt.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace suffuse::runtime {

/// What NVIDIA recommends for Hopper, and more than older GPUs use.
constexpr uint64_t maxWorkspaceBytes = 32 << 20;

static bool isRowMajor(const fb::BufferT &matrices) {
  return (matrices.shape[2] == 1 || matrices.strides[2] == 1) &&
         (matrices.shape[1] == 1 || matrices.strides[1] == matrices.shape[2]);
}

/// Of every matrix in the batch, given that each space is an allocation.
static uint32_t getAlignment(const fb::BufferT &matrices) {
  int64_t multiples = allocationAlignment | matrices.offset;
  if (matrices.shape[0] > 1)
    multiples |= matrices.strides[0] * getElementSize(matrices.dtype);
  return multiples & -multiples;
}

static cudaDataType getDataType(fb::DType dtype) {
  return dtype == fb::DType::F32    ? CUDA_R_32F
         : dtype == fb::DType::BF16 ? CUDA_R_16BF
                                    : CUDA_R_16F;
}

class CublasLt::MatmulCall final : public LibraryCall {
public:
  MatmulCall(const CublasLt &library, const Matmul &matmul)
      : library(library), api(library.api), gpu(library.gpu),
        subject(fmt::format("{} [{}] x [{}]", getName(matmul.lhs->dtype),
                            fmt::join(matmul.lhs->shape, ", "),
                            fmt::join(matmul.rhs->shape, ", "))),
        // This compute type sums in f32 and never rounds to TF32.
        operation(gpu.create(api.cublasLtMatmulDescCreate,
                             api.cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F,
                             CUDA_R_32F)),
        lhs(describe(*matmul.lhs)), rhs(describe(*matmul.rhs)),
        result(describe(*matmul.result)) {
    auto setOrder = [&](auto attribute, const fb::BufferT &matrices) {
      set<int32_t>(api.cublasLtMatmulDescSetAttribute, operation, attribute,
                   isRowMajor(matrices) ? CUBLAS_OP_N : CUBLAS_OP_T);
    };
    setOrder(CUBLASLT_MATMUL_DESC_TRANSA, *matmul.rhs);
    setOrder(CUBLASLT_MATMUL_DESC_TRANSB, *matmul.lhs);
    if (matmul.bias) {
      set<uint32_t>(api.cublasLtMatmulDescSetAttribute, operation,
                    CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      // The choice of an algorithm looks at how this address is aligned.
      setBias(allocationAlignment + matmul.bias->offset);
    }
    chooseAlgorithm(matmul);
    library.scratch.reserve(choice.workspaceSize);
  }

  void run(Addresses inputs, Addresses outputs) override {
    if (inputs.size() > 2)
      setBias(reinterpret_cast<uintptr_t>(inputs[2]));
    const float one = 1, zero = 0;
    gpu.callFor(subject, api.cublasLtMatmul, library.handle.get(),
                operation.get(), &one, inputs[1], rhs.get(), inputs[0],
                lhs.get(), &zero, outputs[0], result.get(), outputs[0],
                result.get(), &choice.algo, library.scratch.get(),
                choice.workspaceSize, gpu.getStream());
  }

private:
  /// `Value` must be the very type that the attribute is documented to have.
  template <typename Value>
  void set(const auto &setter, const auto &descriptor, auto attribute,
           std::type_identity_t<Value> value) const {
    gpu.callFor(subject, setter, descriptor.get(), attribute, &value,
                sizeof value);
  }

  void setBias(uintptr_t address) const {
    set<uintptr_t>(api.cublasLtMatmulDescSetAttribute, operation,
                   CUBLASLT_MATMUL_DESC_BIAS_POINTER, address);
  }

  Owned<cublasLtMatrixLayout_t> describe(const fb::BufferT &matrices) const {
    if (std::ranges::max(matrices.shape) > INT32_MAX)
      gpu.failCall(api.cublasLtMatrixLayoutCreate.name, subject,
                   "cuBLASLt takes no dimension of 2^31 or more");
    int64_t rows = matrices.shape[2], columns = matrices.shape[1];
    if (!isRowMajor(matrices))
      std::swap(rows, columns);
    Owned<cublasLtMatrixLayout_t> layout = gpu.create(
        api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy,
        getDataType(matrices.dtype), rows, columns, rows);
    set<int32_t>(api.cublasLtMatrixLayoutSetAttribute, layout,
                 CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrices.shape[0]);
    set<int64_t>(api.cublasLtMatrixLayoutSetAttribute, layout,
                 CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
    return layout;
  }

  void chooseAlgorithm(const Matmul &matmul) {
    Owned<cublasLtMatmulPreference_t> preference =
        gpu.create(api.cublasLtMatmulPreferenceCreate,
                   api.cublasLtMatmulPreferenceDestroy);
    const auto &setter = api.cublasLtMatmulPreferenceSetAttribute;
    set<uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                  maxWorkspaceBytes);
    // The other ways to split a sum keep its parts in the result's narrow type.
    set<uint32_t>(setter, preference,
                  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    auto setAlignment = [&](auto attribute, const fb::BufferT &matrices) {
      set<uint32_t>(setter, preference, attribute, getAlignment(matrices));
    };
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, *matmul.rhs);
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, *matmul.lhs);
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, *matmul.result);
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, *matmul.result);

    int found = 0;
    gpu.callFor(subject, api.cublasLtMatmulAlgoGetHeuristic,
                library.handle.get(), operation.get(), rhs.get(), lhs.get(),
                result.get(), result.get(), preference.get(), 1, &choice,
                &found);
    if (found == 0 || choice.state != CUBLAS_STATUS_SUCCESS)
      gpu.failCall(api.cublasLtMatmulAlgoGetHeuristic.name, subject,
                   "no algorithm suits it");
  }

  const CublasLt &library;
  const CublasLtApi &api;
  const Gpu &gpu;
  std::string subject;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> lhs, rhs, result;
  cublasLtMatmulHeuristicResult_t choice{};
};

CublasLt::CublasLt(const Gpu &gpu, Scratch &scratch)
    : gpu(gpu), scratch(scratch),
      handle(gpu.create(api.cublasLtCreate, api.cublasLtDestroy)) {}

std::unique_ptr<LibraryCall> CublasLt::makeCall(const Matmul &matmul) const {
  return std::make_unique<MatmulCall>(*this, matmul);
}

} // namespace suffuse::runtime

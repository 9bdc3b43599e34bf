//===- CublasLt.cpp - The functions of cuBLASLt ---------------------------===//

#include "test/cuda-stand-in/Core/Machine.h"
#include "test/cuda-stand-in/Core/MatrixProduct.h"
#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Core/Tensor.h"

#include <cublasLt.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <numbers>

using namespace suffuse::standin;

namespace {

/// What an algorithm asks for, if the preference allows that much.
constexpr uint64_t wantedWorkspaceBytes = 4096;
constexpr uint32_t defaultAlignment = 256;
/// CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, which headers before CUDA 12.9 lack.
constexpr int batchModeAttribute = 8;

struct Description {
  cublasComputeType_t computeType;
  int32_t transposeA = CUBLAS_OP_N;
  int32_t transposeB = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
};

struct Layout {
  ElementType type;
  int64_t rows, columns, leadingDimension;
  int32_t batchCount = 1;
  int64_t batchStride = 0;
  /// The operand is a list of addresses in device memory.
  bool isListed = false;
};

struct Preference {
  uint64_t workspaceBytes = 0;
  /// Of A, B, C and D.
  std::array<uint32_t, 4> alignments = {defaultAlignment, defaultAlignment,
                                        defaultAlignment, defaultAlignment};
};

/// What the opaque cublasLtMatmulAlgo_t holds.
struct Algorithm {
  size_t problemHash;
  uint64_t workspaceBytes;
  std::array<uint32_t, 4> alignments;
  uint64_t biasAlignment;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

Handles<cublasLtHandle_t, Context> handles("cuBLASLt handle");
Handles<cublasLtMatmulDesc_t, Description> descriptions("matmul descriptor");
Handles<cublasLtMatrixLayout_t, Layout> layouts("matrix layout");
Handles<cublasLtMatmulPreference_t, Preference> preferences("preference");

template <typename Body>
cublasStatus_t enterCublas(std::string_view function, Body body) {
  return enterLibrary<cublasStatus_t>(
      function, {CUBLAS_STATUS_EXECUTION_FAILED, CUBLAS_STATUS_INTERNAL_ERROR},
      body);
}

template <typename T>
T readAttribute(const void *buffer, size_t size) {
  require(buffer && size == sizeof(T), "the attribute takes {} bytes, not {}",
          sizeof(T), size);
  return *static_cast<const T *>(buffer);
}

[[noreturn]] void rejectAttribute(int attribute) {
  fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks attribute {}", attribute);
}

ElementType getElementType(cudaDataType type) {
  if (type == CUDA_R_8F_E4M3)
    return ElementType::E4M3;
  require(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF,
          "the stand-in lacks type {}", fmt::underlying(type));
  return type == CUDA_R_32F   ? ElementType::F32
         : type == CUDA_R_16F ? ElementType::F16
                              : ElementType::Bf16;
}

/// The matrices as [batch, row, column].
Tensor getTensor(cublasLtMatrixLayout_t handle, bool isTransposed = false) {
  Layout layout = *layouts.get(handle);
  Tensor tensor{layout.type,
                {layout.batchCount, layout.rows, layout.columns},
                {layout.batchStride, 1, layout.leadingDimension}};
  return isTransposed ? tensor.permute({{0, 2, 1}}) : tensor;
}

/// D = alpha A B + beta C + bias, with the transpositions applied.
struct Problem {
  Description description;
  Tensor a, b, c, d;
  /// Zero unless the batch is given by lists. The tensors are then one entry.
  int64_t listSize = 0;

  Problem(cublasLtMatmulDesc_t handle, cublasLtMatrixLayout_t aLayout,
          cublasLtMatrixLayout_t bLayout, cublasLtMatrixLayout_t cLayout,
          cublasLtMatrixLayout_t dLayout)
      : description(*descriptions.get(handle)),
        a(getTensor(aLayout, description.transposeA != CUBLAS_OP_N)),
        b(getTensor(bLayout, description.transposeB != CUBLAS_OP_N)),
        c(getTensor(cLayout)), d(getTensor(dLayout)) {
    require(a.sizes[0] == b.sizes[0] && a.sizes[2] == b.sizes[1] &&
                c.sizes == d.sizes &&
                d.sizes == std::vector{a.sizes[0], a.sizes[1], b.sizes[2]},
            "the shapes disagree: op(A) is {}, op(B) {}, C {} and D {}",
            fmt::join(a.sizes, "x"), fmt::join(b.sizes, "x"),
            fmt::join(c.sizes, "x"), fmt::join(d.sizes, "x"));
    bool isFloat8 = a.type == ElementType::E4M3;
    if (isFloat8)
      checkFloat8(aLayout, bLayout, dLayout);
    require(a.type == b.type && c.type == d.type &&
                (isFloat8 ? d.type != a.type
                          : d.type == a.type || d.type == ElementType::F32) &&
                (!roundsToTf32() || a.type == ElementType::F32),
            "cuBLASLt lacks this combination of types");
    bool isListed = layouts.get(dLayout)->isListed;
    for (cublasLtMatrixLayout_t layout : {aLayout, bLayout, cLayout})
      require(layouts.get(layout)->isListed == isListed,
              "the operands differ in their batch mode");
    if (isListed) {
      require(description.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
              "a batch of listed matrices has no epilogue");
      listSize = d.sizes[0];
      for (Tensor *tensor : {&a, &b, &c, &d})
        tensor->sizes[0] = 1;
    }
    for (cublasLtMatrixLayout_t layout : {aLayout, bLayout, dLayout})
      require(layouts.get(layout)->leadingDimension > 0,
              "only C may have a leading dimension of 0");
    require(!d.overlapsItself(), "the matrices of D overlap");
  }

  /// What cuBLASLt's manual asks of a product in fp8.
  void checkFloat8(cublasLtMatrixLayout_t aLayout,
                   cublasLtMatrixLayout_t bLayout,
                   cublasLtMatrixLayout_t dLayout) const {
    require(Machine::get().settings.architecture >= 89, "fp8 needs sm_89");
    require(description.transposeA == CUBLAS_OP_T &&
                description.transposeB == CUBLAS_OP_N,
            "fp8 needs A transposed, and B not");
    for (cublasLtMatrixLayout_t handle : {aLayout, bLayout, dLayout}) {
      Layout layout = *layouts.get(handle);
      int64_t bytes = getTensor(handle).getElementBytes();
      require((layout.rows | layout.leadingDimension) * bytes % 16 == 0,
              "fp8 needs columns that are multiples of 16 bytes");
    }
  }

  bool roundsToTf32() const {
    return description.computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
  }
  bool hasBias() const {
    return (description.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0;
  }

  /// One value for each row of D.
  Tensor getBias() const {
    return Tensor{d.type, d.sizes, {0, 1, 0}}.at(description.bias);
  }

  size_t getHash() const {
    std::string text =
        fmt::format("{} {} {}", roundsToTf32(), description.epilogue, listSize);
    for (const Tensor *tensor : {&a, &b, &c, &d})
      text += fmt::format(";{} {} {}", fmt::underlying(tensor->type),
                          fmt::join(tensor->sizes, ","),
                          fmt::join(tensor->strides, ","));
    return std::hash<std::string>()(text);
  }
};

Algorithm chooseAlgorithm(const Problem &problem,
                          const Preference &preference) {
  // The heuristic takes the bias's alignment from the pointer that it is shown.
  uint64_t bias = problem.getBias().address | defaultAlignment;
  require(problem.a.type != ElementType::E4M3 ||
              std::ranges::min(preference.alignments) >= 16,
          "fp8 needs matrices that are aligned to 16 bytes");
  return {problem.getHash(),
          std::min(preference.workspaceBytes, wantedWorkspaceBytes),
          preference.alignments, bias & -bias};
}

void checkOperands(const Problem &problem, const Algorithm &needs, float beta,
                   const Workspace &workspace, int device) {
  const auto &[description, a, b, c, d, listSize] = problem;
  checkPointer(a, "A", device, needs.alignments[0]);
  checkPointer(b, "B", device, needs.alignments[1]);
  if (beta != 0 || c.address)
    checkPointer(c, "C", device, needs.alignments[2]);
  checkPointer(d, "D", device, needs.alignments[3]);
  requireDisjoint(d, "D", a, "A");
  requireDisjoint(d, "D", b, "B");
  if (c.address != d.address || c.strides != d.strides)
    requireDisjoint(d, "D", c, "C");
  workspace.check(needs.workspaceBytes, device, defaultAlignment,
                  {&a, &b, &c, &d});
  if (!problem.hasBias())
    return;
  checkPointer(problem.getBias(), "the bias", device, needs.biasAlignment);
  requireDisjoint(d, "D", problem.getBias(), "the bias");
}

void multiply(const Operation &operation, const Problem &problem, float alpha,
              float beta) {
  int64_t rows = problem.d.sizes[1], columns = problem.d.sizes[2],
          depth = problem.a.sizes[2];
  std::vector<float> left =
      loadTensor(operation, problem.a, problem.roundsToTf32());
  std::vector<float> right = loadTensor(
      operation, problem.b.permute({{0, 2, 1}}), problem.roundsToTf32());
  std::vector<float> result(problem.d.getElementCount());
  for (int64_t batch = 0; batch < problem.d.sizes[0]; ++batch)
    PackedMatrix(&right[batch * depth * columns], depth, columns,
                 chooseCut(depth, {problem.d.sizes, {problem.listSize}}))
        .multiply(&left[batch * rows * depth], rows,
                  &result[batch * rows * columns], columns);
  blend(operation, result, alpha, problem.c, beta);
  if (problem.hasBias())
    blend(operation, result, 1, problem.getBias(), 1);
  if (problem.description.epilogue & CUBLASLT_EPILOGUE_GELU)
    std::ranges::transform(result, result.begin(), [](double x) {
      double scale = std::sqrt(2 / std::numbers::pi);
      return x / (1 + std::exp(-2 * scale * (x + 0.044715 * x * x * x)));
    });
  storeTensor(operation, problem.d, result);
}

/// The lists are read when the work runs, so only then can they be checked.
void multiplyListed(const Operation &operation, const Problem &lists,
                    const Algorithm &needs, const Workspace &workspace,
                    float alpha, float beta) {
  Problem each = lists;
  for (int64_t index = 0; index < lists.listSize; ++index) {
    for (Tensor Problem::*operand :
         {&Problem::a, &Problem::b, &Problem::c, &Problem::d}) {
      uint64_t entry = (lists.*operand).address + index * sizeof(uint64_t);
      std::memcpy(
          &(each.*operand).address,
          Machine::get().memory.read(operation, {entry, entry + sizeof entry}),
          sizeof entry);
    }
    checkOperands(each, needs, beta, workspace, operation.work->device);
    multiply(operation, each, alpha, beta);
  }
}

} // namespace

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  case CUBLAS_STATUS_EXECUTION_FAILED:
    return "CUBLAS_STATUS_EXECUTION_FAILED";
  case CUBLAS_STATUS_INTERNAL_ERROR:
    return "CUBLAS_STATUS_INTERNAL_ERROR";
  default:
    return "an unknown status";
  }
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return cublasLtGetStatusName(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return enterCublas(__func__, [&] {
    requireNoCaptureForbidsCall();
    deref(handle) = handles.add(getCurrentContext());
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return enterCublas(__func__, [&] {
    requireNoCaptureForbidsCall();
    std::shared_ptr<Context> context = handles.remove(handle);
    requireCurrent(*context, "handle");
    drain(*context);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle,
                                        cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return enterCublas(__func__, [&] {
    require(computeType == CUBLAS_COMPUTE_32F ||
                computeType == CUBLAS_COMPUTE_32F_PEDANTIC ||
                computeType == CUBLAS_COMPUTE_32F_FAST_TF32,
            "the stand-in lacks compute type {}", fmt::underlying(computeType));
    require(scaleType == CUDA_R_32F, "the scale type must be CUDA_R_32F");
    deref(handle) = descriptions.add(
        std::make_shared<Description>(Description{computeType}));
  });
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                               cublasLtMatmulDescAttributes_t attribute,
                               const void *buffer, size_t size) {
  return enterCublas(__func__, [&] {
    Description &description = *descriptions.get(handle);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      description.transposeA = readAttribute<int32_t>(buffer, size);
      break;
    case CUBLASLT_MATMUL_DESC_TRANSB:
      description.transposeB = readAttribute<int32_t>(buffer, size);
      break;
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      description.bias = readAttribute<const void *>(buffer, size);
      break;
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      description.epilogue = readAttribute<uint32_t>(buffer, size);
      require(description.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                  description.epilogue == CUBLASLT_EPILOGUE_BIAS ||
                  description.epilogue == CUBLASLT_EPILOGUE_GELU ||
                  description.epilogue == CUBLASLT_EPILOGUE_GELU_BIAS,
              "the stand-in lacks epilogue {}", description.epilogue);
      break;
    default:
      rejectAttribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return enterCublas(__func__, [&] { descriptions.remove(handle); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns,
                                          int64_t leadingDimension) {
  return enterCublas(__func__, [&] {
    require(rows - 1 < INT32_MAX && columns - 1 < INT32_MAX,
            "a matrix of {}x{} is empty or too large", rows, columns);
    Layout layout{getElementType(type), static_cast<int64_t>(rows),
                  static_cast<int64_t>(columns), leadingDimension};
    require(leadingDimension >= layout.rows || leadingDimension == 0,
            "the leading dimension {} is less than the {} rows",
            leadingDimension, rows);
    deref(handle) = layouts.add(std::make_shared<Layout>(layout));
  });
}

cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                 cublasLtMatrixLayoutAttribute_t attribute,
                                 const void *buffer, size_t size) {
  return enterCublas(__func__, [&] {
    Layout &layout = *layouts.get(handle);
    switch (static_cast<int>(attribute)) {
    case batchModeAttribute:
      layout.isListed = readAttribute<uint32_t>(buffer, size) != 0;
      break;
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      layout.batchCount = readAttribute<int32_t>(buffer, size);
      require(layout.batchCount > 0, "the batch is empty");
      break;
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      layout.batchStride = readAttribute<int64_t>(buffer, size);
      require(layout.batchStride >= 0, "the batch stride is negative");
      break;
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      require(readAttribute<int32_t>(buffer, size) == CUBLASLT_ORDER_COL,
              "the stand-in has only column-major order");
      break;
    default:
      rejectAttribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return enterCublas(__func__, [&] { layouts.remove(handle); });
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  return enterCublas(__func__, [&] { deref(handle) = preferences.add(); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t handle,
    cublasLtMatmulPreferenceAttributes_t attribute, const void *buffer,
    size_t size) {
  return enterCublas(__func__, [&] {
    Preference &preference = *preferences.get(handle);
    switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      preference.workspaceBytes = readAttribute<uint64_t>(buffer, size);
      break;
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      // Sums are never split here, so every value gives the same results.
      readAttribute<uint32_t>(buffer, size);
      break;
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: {
      auto alignment = readAttribute<uint32_t>(buffer, size);
      require(std::has_single_bit(alignment), "{} is not an alignment",
              alignment);
      preference
          .alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES] =
          alignment;
      break;
    }
    default:
      rejectAttribute(attribute);
    }
  });
}

cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return enterCublas(__func__, [&] { preferences.remove(handle); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int requestedCount,
    cublasLtMatmulHeuristicResult_t results[], int *returnedCount) {
  return enterCublas(__func__, [&] {
    requireCurrent(*handles.get(handle), "handle");
    require(requestedCount > 0, "no algorithm is requested");
    Algorithm algorithm = chooseAlgorithm({description, a, b, c, d},
                                          *preferences.get(preference));
    deref(results) = {.workspaceSize = algorithm.workspaceBytes,
                      .state = CUBLAS_STATUS_SUCCESS,
                      .wavesCount = 1};
    std::memcpy(results->algo.data, &algorithm, sizeof algorithm);
    deref(returnedCount) = 1;
  });
}

cublasStatus_t cublasLtMatmul(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
    const void *alphaPointer, const void *a, cublasLtMatrixLayout_t aLayout,
    const void *b, cublasLtMatrixLayout_t bLayout, const void *betaPointer,
    const void *c, cublasLtMatrixLayout_t cLayout, void *d,
    cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *chosen,
    void *workspacePointer, size_t workspaceBytes, cudaStream_t streamHandle) {
  return enterCublas(__func__, [&] {
    requireCurrent(*handles.get(handle), "handle");
    std::shared_ptr<Stream> stream = getCurrentContextStream(streamHandle);
    Problem problem(description, aLayout, bLayout, cLayout, dLayout);
    problem.a = problem.a.at(a);
    problem.b = problem.b.at(b);
    problem.c = problem.c.at(c);
    problem.d = problem.d.at(d);
    // Without an algorithm, the default preference applies.
    Algorithm algorithm = chooseAlgorithm(problem, {});
    if (chosen)
      std::memcpy(&algorithm, chosen->data, sizeof algorithm);
    require(algorithm.problemHash == problem.getHash(),
            "the algorithm was not chosen for this problem");

    float alpha = readScale(alphaPointer), beta = readScale(betaPointer);
    Workspace workspace{reinterpret_cast<uint64_t>(workspacePointer),
                        workspaceBytes};
    if (problem.listSize == 0)
      checkOperands(problem, algorithm, beta, workspace,
                    stream->getContext().device);
    stream->enqueue("cublasLtMatmul", [=](Operation &operation) {
      ++Machine::get().counters.libraryCalls[operation.work->name];
      workspace.clobber(operation);
      if (problem.listSize == 0)
        multiply(operation, problem, alpha, beta);
      else
        multiplyListed(operation, problem, algorithm, workspace, alpha, beta);
    });
  });
}

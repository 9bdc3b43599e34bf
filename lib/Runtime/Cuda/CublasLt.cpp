//===- CublasLt.cpp - Matmul through cuBLASLt -----------------------------===//
//
// cuBLASLt is column-major, so it sees each of our matrices transposed. We ask
// it for result^T = rhs^T lhs^T: its A is our rhs, and its B our lhs.
//
// Several products are one batch, given by lists of addresses. That form has no
// epilogue, so each bias comes as a C whose columns all lie in one place.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Cuda/CublasLt.h"

#include "lib/Support/Fail.h"

#include <algorithm>

namespace suffuse::runtime {

/// CUBLASLT_MATRIX_LAYOUT_BATCH_MODE and CUBLASLT_BATCH_MODE_POINTER_ARRAY,
/// which headers before CUDA 12.9 lack.
constexpr int batchModeAttribute = 8, pointerArrayMode = 1;

static bool isRowMajor(const fb::BufferT &matrices) {
  return matrices.shape[2] == 1 || matrices.strides[2] == 1;
}

/// The distance between the rows, or else between the columns.
static int64_t getLeadingDimension(const fb::BufferT &matrices) {
  int major = isRowMajor(matrices) ? 1 : 2;
  return matrices.shape[major] == 1 ? matrices.shape[3 - major]
                                    : matrices.strides[major];
}

/// Zero if one matrix serves the whole batch.
static int64_t getBatchStride(const fb::BufferT &matrices) {
  return matrices.shape.size() < 3 || matrices.shape[0] == 1
             ? 0
             : matrices.strides[0];
}

/// Of every matrix in all of them.
static uint32_t getCommonAlignment(std::span<const fb::BufferT *const> list) {
  int64_t multiples = allocationAlignment;
  for (const fb::BufferT *matrices : list)
    multiples |= matrices->offset |
                 getBatchStride(*matrices) * getElementSize(matrices->dtype);
  return multiples & -multiples;
}

static cudaDataType getDataType(fb::DType dtype) {
  return dtype == fb::DType::F32       ? CUDA_R_32F
         : dtype == fb::DType::BF16    ? CUDA_R_16BF
         : dtype == fb::DType::F8_E4M3 ? CUDA_R_8F_E4M3
                                       : CUDA_R_16F;
}

/// The descriptors for `count` of a call's products, from number `first` on.
class CublasLt::Problem {
public:
  Problem(const CublasLt &library, const Matmul &matmul, size_t first,
          size_t count, const Request &request)
      : library(library), api(library.api), gpu(library.gpu), request(request),
        lhs(matmul.lhs), rhs(std::span(matmul.rhs).subspan(first, count)),
        results(std::span(matmul.results).subspan(first, count)),
        addsC(count > 1 && !matmul.biases.empty()),
        operation(gpu.create(api.cublasLtMatmulDescCreate,
                             api.cublasLtMatmulDescDestroy,
                             matmul.allowsTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                               : CUBLAS_COMPUTE_32F,
                             CUDA_R_32F)),
        a(describe(*rhs[0], getLeadingDimension(*rhs[0]))),
        b(describe(*lhs, getLeadingDimension(*lhs))),
        c(describe(*results[0], addsC ? 0 : getLeadingDimension(*results[0]))),
        d(describe(*results[0], getLeadingDimension(*results[0]))) {
    const auto &setter = api.cublasLtMatmulDescSetAttribute;
    auto setOrder = [&](auto attribute, const fb::BufferT &matrices) {
      set<int32_t>(setter, operation, attribute,
                   isRowMajor(matrices) ? CUBLAS_OP_N : CUBLAS_OP_T);
    };
    setOrder(CUBLASLT_MATMUL_DESC_TRANSA, *rhs[0]);
    setOrder(CUBLASLT_MATMUL_DESC_TRANSB, *lhs);
    bool addsBias = !addsC && !matmul.biases.empty();
    if (addsBias || matmul.appliesGelu)
      set<uint32_t>(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                    (addsBias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                        (matmul.appliesGelu ? CUBLASLT_EPILOGUE_GELU : 0));
    // The choice of an algorithm looks at how this address is aligned.
    if (addsBias)
      setBias(allocationAlignment + matmul.biases[first]->offset);
    rank(addsC ? std::span(matmul.biases) : results);
  }

  void setBias(uintptr_t address) const {
    set<uintptr_t>(api.cublasLtMatmulDescSetAttribute, operation,
                   CUBLASLT_MATMUL_DESC_BIAS_POINTER, address);
  }

  /// Takes A, B, C and D.
  void run(const cublasLtMatmulHeuristicResult_t &choice,
           const std::array<const void *, 4> &at, std::byte *workspace) const {
    const float alpha = 1, beta = addsC ? 1 : 0;
    gpu.callFor(request.subject, api.cublasLtMatmul, library.handle.get(),
                operation.get(), &alpha, at[0], a.get(), at[1], b.get(), &beta,
                at[2], c.get(), const_cast<void *>(at[3]), d.get(),
                &choice.algo, workspace, choice.workspaceSize, gpu.getStream());
  }

  std::vector<cublasLtMatmulHeuristicResult_t> ranking;

private:
  /// `Value` must be the very type that the attribute is documented to have.
  template <typename Value>
  void set(const auto &setter, const auto &descriptor, auto attribute,
           std::type_identity_t<Value> value) const {
    gpu.callFor(request.subject, setter, descriptor.get(), attribute, &value,
                sizeof value);
  }

  Owned<cublasLtMatrixLayout_t> describe(const fb::BufferT &matrices,
                                         int64_t leadingDimension) const {
    int64_t batch = lhs->shape[0] * std::ssize(rhs);
    if (std::max({std::ranges::max(matrices.shape), leadingDimension, batch}) >
        INT32_MAX)
      gpu.failCall(api.cublasLtMatrixLayoutCreate.name, request.subject,
                   "cuBLASLt takes no dimension of 2^31 or more");
    int64_t rows = matrices.shape[2], columns = matrices.shape[1];
    if (!isRowMajor(matrices))
      std::swap(rows, columns);
    Owned<cublasLtMatrixLayout_t> layout = gpu.create(
        api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy,
        getDataType(matrices.dtype), rows, columns, leadingDimension);
    const auto &setter = api.cublasLtMatrixLayoutSetAttribute;
    set<int32_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    if (rhs.size() > 1)
      set<uint32_t>(
          setter, layout,
          static_cast<cublasLtMatrixLayoutAttribute_t>(batchModeAttribute),
          pointerArrayMode);
    else
      set<int64_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                   getBatchStride(matrices));
    return layout;
  }

  void rank(std::span<const fb::BufferT *const> addends) {
    Owned<cublasLtMatmulPreference_t> preference =
        gpu.create(api.cublasLtMatmulPreferenceCreate,
                   api.cublasLtMatmulPreferenceDestroy);
    const auto &setter = api.cublasLtMatmulPreferenceSetAttribute;
    set<uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                  request.maxWorkspaceBytes);
    // The other ways to split a sum keep its parts in the result's narrow type.
    set<uint32_t>(setter, preference,
                  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    auto setAlignment = [&](auto attribute, auto list) {
      set<uint32_t>(setter, preference, attribute, getCommonAlignment(list));
    };
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, rhs);
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                 std::span(&lhs, 1));
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addends);
    setAlignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, results);

    int found = 0;
    ranking.resize(request.count);
    gpu.callFor(request.subject, api.cublasLtMatmulAlgoGetHeuristic,
                library.handle.get(), operation.get(), a.get(), b.get(),
                c.get(), d.get(), preference.get(), ranking.size(),
                ranking.data(), &found);
    ranking.resize(found);
    std::erase_if(ranking, [](const auto &choice) {
      return choice.state != CUBLAS_STATUS_SUCCESS;
    });
    if (ranking.empty())
      gpu.failCall(api.cublasLtMatmulAlgoGetHeuristic.name, request.subject,
                   "no algorithm suits it");
  }

  const CublasLt &library;
  const CublasLtApi &api;
  const Gpu &gpu;
  Request request;
  // Only while it is made.
  const fb::BufferT *lhs;
  std::span<const fb::BufferT *const> rhs, results;
  bool addsC;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, c, d;
};

CublasLt::CublasLt(const Gpu &gpu)
    : gpu(gpu), handle(gpu.create(api.cublasLtCreate, api.cublasLtDestroy)) {}

std::vector<Algorithm> CublasLt::listForOne(const Matmul &matmul, size_t index,
                                            const Request &request) const {
  auto problem = std::make_shared<Problem>(*this, matmul, index, 1, request);
  size_t bias = matmul.biases.empty() ? 0 : 1 + matmul.rhs.size() + index;
  std::vector<Algorithm> algorithms;
  algorithms.reserve(problem->ranking.size());
  for (const auto &choice : problem->ranking)
    algorithms.push_back(
        {fmt::format("cuBLASLt's choice {}", algorithms.size() + 1),
         static_cast<int64_t>(choice.workspaceSize),
         [=](const Algorithm::Operands &at) {
           if (bias)
             problem->setBias(reinterpret_cast<uintptr_t>(at.inputs[bias]));
           problem->run(choice,
                        {at.inputs[1 + index], at.inputs[0], at.outputs[index],
                         at.outputs[index]},
                        at.workspace);
         }});
  return algorithms;
}

/// The matrices of every A, then those of every B, C and D.
static std::vector<void *> listMatrices(const Matmul &matmul,
                                        const Algorithm::Operands &at) {
  std::vector<void *> addresses;
  auto add = [&](const fb::BufferT *matrices, void *first) {
    int64_t step = getBatchStride(*matrices) * getElementSize(matrices->dtype);
    for (int64_t i = 0; i < matmul.lhs->shape[0]; ++i)
      addresses.push_back(static_cast<std::byte *>(first) + i * step);
  };
  size_t count = matmul.rhs.size();
  for (size_t i = 0; i < count; ++i)
    add(matmul.rhs[i], at.inputs[1 + i]);
  for (size_t i = 0; i < count; ++i)
    add(matmul.lhs, at.inputs[0]);
  for (size_t i = 0; i < count; ++i)
    if (matmul.biases.empty())
      add(matmul.results[i], at.outputs[i]);
    else
      add(matmul.biases[i], at.inputs[1 + count + i]);
  for (size_t i = 0; i < count; ++i)
    add(matmul.results[i], at.outputs[i]);
  return addresses;
}

static bool areAlike(std::span<const fb::BufferT *const> list) {
  return std::ranges::all_of(list, [&](const fb::BufferT *each) {
    return each->dtype == list[0]->dtype && each->shape == list[0]->shape &&
           isRowMajor(*each) == isRowMajor(*list[0]) &&
           getLeadingDimension(*each) == getLeadingDimension(*list[0]);
  });
}

std::vector<Algorithm> CublasLt::listForAll(const Matmul &matmul,
                                            const Request &request) const {
  std::vector<Algorithm> algorithms;
  if (matmul.appliesGelu || !areAlike(matmul.rhs) || !areAlike(matmul.results))
    return algorithms;
  size_t count = matmul.rhs.size();
  auto problem = std::make_shared<Problem>(*this, matmul, 0, count, request);
  auto batch = static_cast<int64_t>(matmul.lhs->shape[0] * count);
  algorithms.reserve(problem->ranking.size());
  for (const auto &choice : problem->ranking)
    algorithms.push_back(
        {fmt::format("cuBLASLt's choice {}, as one batch",
                     algorithms.size() + 1),
         static_cast<int64_t>(choice.workspaceSize),
         [=](const Algorithm::Operands &at) {
           auto list = [&](int64_t i) {
             return static_cast<const void *>(at.table + i * batch);
           };
           problem->run(choice, {list(0), list(1), list(2), list(3)},
                        at.workspace);
         },
         4 * batch, std::bind_front(listMatrices, matmul)});
  return algorithms;
}

std::vector<Algorithm> CublasLt::listAlgorithms(const Matmul &matmul,
                                                const Request &request) const {
  if (matmul.rhs.size() == 1)
    return listForOne(matmul, 0, request);
  std::vector<Algorithm> algorithms;
  // A library that is too old refuses the list of addresses.
  ignoreFailure([&] { algorithms = listForAll(matmul, request); });
  if (!algorithms.empty() && request.count == 1)
    return algorithms;

  Algorithm &inTurn = algorithms.emplace_back();
  inTurn.name = "cuBLASLt's first choices, one after the other";
  std::vector<Algorithm> each;
  for (size_t i = 0; i < matmul.rhs.size(); ++i) {
    each.push_back(listForOne(matmul, i, request).front());
    inTurn.workspaceBytes =
        std::max(inTurn.workspaceBytes, each.back().workspaceBytes);
  }
  inTurn.run = [each](const Algorithm::Operands &at) {
    for (const Algorithm &algorithm : each)
      algorithm.run(at);
  };
  return algorithms;
}

} // namespace suffuse::runtime

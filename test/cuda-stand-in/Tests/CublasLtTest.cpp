//===- CublasLtTest.cpp - Matrix products and their contracts -------------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <cublasLt.h>
#include <nlohmann/json.hpp>

using namespace suffuse::standin;

namespace {

cublasLtMatrixLayout_t makeLayout(int rows, int columns, int leadingDimension,
                                  int32_t batches = 1, int64_t batchStride = 0,
                                  cudaDataType type = CUDA_R_32F) {
  cublasLtMatrixLayout_t layout = nullptr;
  EXPECT_OK(cublasLtMatrixLayoutCreate(&layout, type, rows, columns,
                                       leadingDimension));
  EXPECT_OK(cublasLtMatrixLayoutSetAttribute(
      layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches));
  EXPECT_OK(cublasLtMatrixLayoutSetAttribute(
      layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &batchStride,
      sizeof batchStride));
  return layout;
}

/// 2 times 3, until a test changes something.
struct Matmul {
  explicit Matmul(Gpu &gpu,
                  cublasComputeType_t computeType = CUBLAS_COMPUTE_32F)
      : gpu(gpu) {
    EXPECT_OK(cublasLtCreate(&handle));
    EXPECT_OK(cublasLtMatmulDescCreate(&description, computeType, CUDA_R_32F));
    EXPECT_OK(cublasLtMatmulPreferenceCreate(&preference));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspaceBytes});
  }

  template <typename T>
  void describe(cublasLtMatmulDescAttributes_t attribute, T value) {
    EXPECT_OK(cublasLtMatmulDescSetAttribute(description, attribute, &value,
                                             sizeof value));
  }
  template <typename T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    EXPECT_OK(cublasLtMatmulPreferenceSetAttribute(preference, attribute,
                                                   &value, sizeof value));
  }

  Floats run(size_t count = 1) {
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;
    EXPECT_OK(cublasLtMatmulAlgoGetHeuristic(handle, description, aLayout,
                                             bLayout, dLayout, dLayout,
                                             preference, 1, &choice, &found));
    EXPECT_OK(cublasLtMatmul(handle, description, &alpha, asPointer(a), aLayout,
                             asPointer(b), bLayout, &beta, asPointer(d),
                             dLayout, asPointer(d), dLayout, &choice.algo,
                             asPointer(workspace), workspaceBytes, gpu.stream));
    return gpu.download(d, count);
  }

  Gpu &gpu;
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t description = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatrixLayout_t aLayout = makeLayout(1, 1, 1), bLayout = aLayout,
                         dLayout = aLayout;
  CUdeviceptr a = gpu.upload({2, 2}), b = gpu.upload({3}), d = gpu.allocate(4);
  size_t workspaceBytes = 8192;
  CUdeviceptr workspace = gpu.allocate(workspaceBytes);
  float alpha = 1, beta = 0;
};

TEST(CublasLt, MultipliesTransposedPaddedBatchesWithABias) {
  constexpr int rows = 5, columns = 19, depth = 7, padded = 9;
  Floats a = countFrom(-40, 2 * rows * padded),
         b = countFrom(-60, depth * columns);
  Floats prior = countFrom(0, 2 * rows * columns), bias = countFrom(100, rows);
  Gpu gpu;
  Matmul matmul(gpu);
  matmul.describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  matmul.describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  matmul.describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gpu.upload(bias));
  matmul.aLayout = makeLayout(depth, rows, padded, 2, rows * padded);
  matmul.bLayout = makeLayout(depth, columns, depth, 2, 0);
  matmul.dLayout = makeLayout(rows, columns, rows, 2, rows * columns);
  matmul.a = gpu.upload(a);
  matmul.b = gpu.upload(b);
  matmul.d = gpu.upload(prior);
  matmul.alpha = 2;
  matmul.beta = 3;
  Floats result = matmul.run(prior.size());
  for (int index = 0; index < prior.size(); ++index) {
    int row = index % rows, column = index / rows % columns,
        batch = index / rows / columns;
    float sum = 0;
    for (int k = 0; k < depth; ++k)
      sum += a[(batch * rows + row) * padded + k] * b[column * depth + k];
    EXPECT_EQ(result[index], 2 * sum + 3 * prior[index] + bias[row]);
  }
}

TEST(CublasLt, RoundsToTf32OnlyIfPermitted) {
  Gpu gpu;
  Matmul exact(gpu), fast(gpu, CUBLAS_COMPUTE_32F_FAST_TF32);
  exact.a = fast.a = gpu.upload({4097});
  EXPECT_EQ(exact.run(), Floats{3 * 4097});
  EXPECT_EQ(fast.run(), Floats{3 * 4096});
}

TEST(CublasLt, ReadsAndWritesNarrowFloats) {
  Gpu gpu;
  struct Square {
    cudaDataType type;
    uint32_t three;
    uint16_t nine;
  };
  for (Square square :
       {Square{CUDA_R_16F, 0x4200, 0x4880}, {CUDA_R_16BF, 0x4040, 0x4110}}) {
    Matmul matmul(gpu);
    matmul.aLayout = matmul.bLayout = matmul.dLayout =
        makeLayout(1, 1, 1, 1, 0, square.type);
    matmul.a = matmul.b = gpu.upload({std::bit_cast<float>(square.three)});
    matmul.d = gpu.upload({0});
    EXPECT_EQ(std::bit_cast<uint32_t>(matmul.run()[0]), square.nine);
  }
}

TEST(CublasLt, HonoursALowerAlignmentAndIsCounted) {
  nlohmann::json counters = count([](Gpu &gpu) {
    Matmul matmul(gpu);
    matmul.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{4});
    matmul.a += 4;
    EXPECT_EQ(matmul.run(), Floats{6});
  });
  EXPECT_EQ(counters["library_calls"]["cublasLtMatmul"], 1);
}

TEST(CublasLtFault, BrokenContracts) {
  for (const auto &[pattern, breakIt] :
       std::map<std::string, std::function<void(Matmul &)>>{
           {"A is misaligned.*256", [](Matmul &matmul) { matmul.a += 4; }},
           {"workspace has 0 bytes",
            [](Matmul &matmul) { matmul.workspaceBytes = 0; }},
           {"workspace overlaps",
            [](Matmul &matmul) { matmul.d = matmul.workspace; }},
           {"D overlaps A", [](Matmul &matmul) { matmul.d = matmul.a; }},
           {"cublasLtMatmul on device 0: uninitialised",
            [](Matmul &matmul) { matmul.beta = 1; }},
           {"shapes disagree",
            [](Matmul &matmul) { matmul.aLayout = makeLayout(1, 2, 1); }},
           {"leading dimension", [](Matmul &) { makeLayout(2, 2, 1); }},
           {"takes 8 bytes, not 4",
            [](Matmul &matmul) {
              matmul.prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0);
            }},
           {"C: out of bounds", [](Matmul &matmul) {
              matmul.aLayout = matmul.dLayout = makeLayout(2, 1, 2);
            }}})
    expectFault(pattern, [&](Gpu &gpu) {
      Matmul matmul(gpu);
      breakIt(matmul);
      matmul.run();
    });
}

} // namespace

//===- CudnnGraph.h - Checks and runs a graph of operations ---------------===//

#ifndef SUFFUSE_LIBRARIES_CUDNNGRAPH_H
#define SUFFUSE_LIBRARIES_CUDNNGRAPH_H

#include "test/cuda-stand-in/Core/Tensor.h"
#include "test/cuda-stand-in/Libraries/CudnnDescriptor.h"

namespace suffuse::standin {

/// Every operation runs by itself, whatever the pattern that they make.
class CudnnGraph {
public:
  using Values = std::vector<float>;

  struct Edge {
    Tensor tensor;
    int64_t alignment = 0;
    bool isVirtual = false, isByValue = false, isResult = false;
  };

  /// Faults unless the shapes of the operations agree.
  explicit CudnnGraph(const CudnnDescriptor &graph);

  bool isConvolution() const { return convolves; }
  /// By their unique ids.
  const std::map<int64_t, Edge> &getEdges() const { return edges; }

  /// Takes the addresses from a variant pack, and checks them.
  void bind(const CudnnDescriptor &pack, int device,
            const Workspace &workspace);
  void run(const Operation &operation, bool roundsToTf32) const;

private:
  using Sizes = std::vector<int64_t>;
  using Compute = std::function<Values(std::span<const Values *const>)>;

  struct Node {
    std::vector<int64_t> inputs;
    int64_t output = 0;
    Compute compute;
  };

  int64_t addEdge(const CudnnDescriptor &tensor);
  /// Gives the sizes of the inputs, and then of the output.
  std::vector<Sizes> addNode(const CudnnDescriptor &operation,
                             const std::vector<CudnnDescriptor::Name> &inputs,
                             CudnnDescriptor::Name output);
  void addConvolution(const CudnnDescriptor &operation);
  void addFilterGradient(const CudnnDescriptor &operation);
  void addReshape(const CudnnDescriptor &operation);
  void addMatmul(const CudnnDescriptor &operation);
  void addPointwise(const CudnnDescriptor &operation);
  void addReduction(const CudnnDescriptor &operation);

  std::map<int64_t, Edge> edges;
  std::vector<Node> nodes;
  /// Of the tensors that are passed by value.
  std::map<int64_t, Values> numbers;
  bool convolves = false;
};

} // namespace suffuse::standin

#endif // SUFFUSE_LIBRARIES_CUDNNGRAPH_H

//===- Compiler.h - Compiles a program to a bundle ------------------------===//

#ifndef SUFFUSE_COMPILER_H
#define SUFFUSE_COMPILER_H

#include "suffuse/Error.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace suffuse {

/// What connects the ranks along one mesh axis.
struct Link {
  std::string axis;
  /// For each collective, in seconds.
  double latency = 0;
  /// In bytes that a rank sends in a second.
  double bandwidth = 0;
};

struct CompileOptions {
  /// What messages and the report call the source.
  std::string sourceName = "<input>";
  /// New sizes for the mesh's axes, as in "h=4,w=2".
  std::string mesh;
  /// "cpu" for this machine, or "cpu:NAME" for another processor of its
  /// architecture, such as "cpu:x86-64-v3". "cuda:sm_90" for such a GPU, and
  /// for later ones. "cuda" for this machine's, or for sm_80 if it has none.
  std::string target = "cpu";
  /// Refuses reshards that the program does not ask for, and norms over a
  /// split.
  bool strict = false;
  /// Also splits over the mesh axes that no pinned layout names.
  bool autoLayout = false;
  /// Keeps ops from different places in the source in different kernels, so
  /// that a check for NaNs can name the one at fault. The program is slower,
  /// and may exceed `memoryLimit`.
  bool unfused = false;
  /// The most that any rank's `peak_bytes` may be. For that, weights may lie
  /// split, and be gathered for each use.
  std::optional<int64_t> memoryLimit;
  std::vector<Link> links;
  /// "tf32" lets a GPU round the operands of f32 matmuls and convolutions, for
  /// its tensor cores. "fp8" or "int8" rounds the other operand of each matmul
  /// whose weight is quantized to that, for the tensor cores of sm_89 and later
  /// or for a CPU's products of integers.
  std::string precision = "f32";
  /// Gives results the same bits on any mesh and at any batch size.
  bool exact = false;
  /// "int8", "fp8" or "fp8_e5m2" keeps the weights of large products in 8 bits,
  /// with a scale for each output channel. The runtime still takes them as
  /// floats.
  std::string quantize;
  /// Unless it is empty, only these weights may be quantized.
  std::vector<std::string> quantizedWeights;
};

struct CompileResult {
  std::vector<uint8_t> bundle;
  /// What one call costs, as JSON.
  std::string report;
  /// The collectives and who holds what, for a person to read.
  std::string explanation;
};

struct Diagnostic {
  /// A note belongs to the error before it.
  bool isNote = false;
  /// Empty, with a line and a column of 0, if the place is unknown.
  std::string file;
  int64_t line = 0, column = 0;
  std::string message;

  bool operator==(const Diagnostic &) const = default;
};

/// Its message has each diagnostic as "file:line:column: error: cause", with
/// the line of source that it is about.
class CompileError : public Error {
public:
  CompileError(const std::string &message, std::vector<Diagnostic> diagnostics)
      : Error(message), diagnostics(std::move(diagnostics)) {}

  std::vector<Diagnostic> diagnostics;
};

/// Compiles IR text, on any number of threads at once. Throws a `CompileError`
/// for a fault in the program or the options.
CompileResult compile(std::string_view source,
                      const CompileOptions &options = {});

/// The IR after `phase`: "input", "expand", "simplify", "infer", "collect",
/// "localise", "order", "fuse", "plan" or "emit".
std::string printAfter(std::string_view source, std::string_view phase,
                       const CompileOptions &options = {});

/// Throws a `CompileError` at the op, if the result for one example depends on
/// another. The arguments that have examples are those that a layout splits,
/// along dimension 0 and best with one example for each rank.
void checkBatch(std::string_view source);

} // namespace suffuse

#endif // SUFFUSE_COMPILER_H

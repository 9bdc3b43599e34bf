//===- Runtime.h - Loads and runs a compiled program ----------------------===//
//
//   auto program = suffuse::runtime::Program::fromFile("terrain.sfb");
//   program.loadWeights("terrain.safetensors");
//   std::vector<std::byte> field(program.getOutputs()[0].getByteCount());
//   program.run({}, {field}, {.seed = 7});
//
// Failures throw `suffuse::Error`. A bundle holds native code: load only those
// that you would trust as an executable.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_RUNTIME_H
#define SUFFUSE_RUNTIME_H

#include "suffuse/Job.h"

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace suffuse::runtime {

/// `Bool` takes one byte, 0 or 1. Only weights have one of the last three.
enum class DType : uint8_t {
  F32,
  BF16,
  F16,
  F64,
  I32,
  I64,
  Bool,
  I8,
  F8E4M3,
  F8E5M2
};

/// An input, an output or a weight, as a whole row-major tensor.
struct Port {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;

  int64_t getByteCount() const;
  bool operator==(const Port &) const = default;
};

/// The elements of an input or an output that one process holds. Without a job
/// that is all of them.
struct Part {
  /// For each dimension, ascending ranges [begin, end) of the whole tensor.
  std::vector<std::vector<std::pair<int64_t, int64_t>>> ranges;
  /// Of the row-major tensor that they make up. It is [0] where a process does
  /// not hold a scalar.
  std::vector<int64_t> shape;
  /// For an output: whether other processes can be left to store it.
  bool isSpare = false;
};

/// What the processes of a job pass for a tensor. All must say the same.
enum class Holding : uint8_t {
  /// Each has it whole. Inputs that are not equal fail the call.
  Whole,
  /// Rank 0 has it whole, and the others' bytes are ignored.
  Root,
  /// Each has its own `Part`. Inputs must be equal where their parts overlap.
  Part,
};

/// The GPU that holds a tensor, in its primary context.
struct GpuPlace {
  /// The driver's number for it.
  int64_t device = 0;
  /// A `CUstream` or `cudaStream_t` of that GPU; null is the legacy default
  /// stream. A call touches the tensor only after the work queued there.
  void *stream = nullptr;

  auto operator<=>(const GpuPlace &) const = default;
};

/// The caller's memory for a row-major tensor.
template <typename Byte>
struct BasicTensor {
  /// Whole, in host memory.
  BasicTensor(std::convertible_to<std::span<Byte>> auto &&host) : bytes(host) {}
  BasicTensor(std::span<Byte> bytes, std::optional<GpuPlace> gpu,
              Holding holding = Holding::Whole)
      : bytes(bytes), gpu(gpu), holding(holding) {}

  std::span<Byte> bytes;
  /// None for host memory. Only a CUDA program takes tensors on a GPU.
  std::optional<GpuPlace> gpu;
  Holding holding = Holding::Whole;
};
using InputTensor = BasicTensor<const std::byte>;
using OutputTensor = BasicTensor<std::byte>;

/// The value of a weight. One of 8 bits is multiplied by any scales that come
/// with it, as "w.scale" or "w_scale" with "w".
struct WeightTensor {
  /// With the whole weight's shape.
  Port port;
  std::span<const std::byte> bytes;
  /// In place of `bytes`: fills host memory with those from an offset on, on
  /// any thread and perhaps more than once, until the weights have been set.
  std::function<void(int64_t, std::span<std::byte>)> read = nullptr;
  /// As for an input, but never `Root`. On a GPU it must have the weight's
  /// type.
  std::optional<GpuPlace> gpu;
  Holding holding = Holding::Whole;
  /// Unless it is empty, all weights that have this identity have one value,
  /// and so the programs of a session keep one copy of it between them.
  std::string identity;
};

struct LoadOptions {
  /// For each rank on the CPU. By default the ranks share the usable cores
  /// equally.
  std::optional<int64_t> threads;
  /// For CUDA: the r-th rank of a host uses the GPU `devices[r mod size]`. By
  /// default, all GPUs.
  std::vector<int64_t> devices;
  /// With a job, each of its processes runs one rank. They all load the
  /// program, set its weights and call it together, and fail together.
  Job *job = nullptr;
  /// For a process that shares its host with others that are not in its job:
  /// its place among them all, which is its first rank's r, and their number,
  /// by which the cores are shared.
  std::optional<int64_t> localRank, localSize;
};

struct CallOptions {
  uint64_t seed = 0;
  /// Replaces the step count that the program was compiled with.
  std::optional<int64_t> steps;
  /// By name, those of `Program::getOptionalInputs` that leave their defaults.
  std::map<std::string, InputTensor> optionalInputs;
  /// How long a rank may wait for another.
  Seconds timeout = defaultTimeout;
  /// Called on the caller's thread at the start, at the end, and many times a
  /// second in between. Returning false cancels the call, which then throws.
  std::function<bool(int64_t stepsDone, int64_t steps)> progress;
  /// Whether to record `CallCounters::trace`.
  bool traces = false;
  /// Whether to fail at the first kernel that makes a NaN or an infinity. That
  /// is slow.
  bool checksFinite = false;
  /// If false, a call whose outputs are all on GPUs, and which neither traces
  /// nor checks for NaNs, returns once its work is queued. The streams of its
  /// tensors then wait for that work, and it measures no time.
  bool waits = true;
  /// Which state the call goes on from, if the program has any. Each number has
  /// one of its own, which stays on the ranks for as long as the program does.
  int64_t state = 0;
  /// Whether to start that from its initial values, as its first call does.
  /// After a call that has failed halfway, the next must.
  bool resetsState = false;
  /// For a loop with previews: gets the whole latents after each step, in host
  /// memory, and is otherwise as `progress`.
  std::function<bool(int64_t step, const Port &, std::span<const std::byte>)>
      preview;
};

/// What a call has left on its ranks for a backward pass. Once the last pointer
/// to it is gone, on any thread, its program's next call reuses or frees it.
struct Saved;

/// In a job, only rank 0 learns the figures of the other ranks.
struct CallCounters {
  /// For each rank, the payload that its communicator sent to other ranks.
  std::vector<int64_t> bytesSent;
  /// For each rank, the time from its inputs being in place to its outputs
  /// being complete, by its device's clock. It includes waiting for other
  /// ranks.
  std::vector<double> deviceSeconds;
  /// A timeline for Perfetto, as JSON, with a track for each rank.
  std::string trace;
  /// Null unless the program has a backward pass.
  std::shared_ptr<const Saved> saved;
  /// The steps at which every step cache has skipped its blocks, in order. A
  /// call without a loop is step 0.
  std::vector<int64_t> skippedSteps;
};

/// What was settled when a program was loaded on a GPU.
struct Choice {
  /// "kernels", or a library call with its shapes.
  std::string subject;
  /// Such as "the cubin" or "cuDNN's engine 2".
  std::string answer;
  /// If it is a slower way than the bundle intends, the reason.
  std::string problem;
};

/// What `Program::release` gives back.
enum class Release : uint8_t {
  /// All that only a call needs: the arena, the ranks' copies of inputs and
  /// outputs, workspaces and CUDA graphs.
  Buffers,
  /// Also what a GPU holds of the weights and has prepared from them, as far as
  /// no other program does. The ranks' parts wait in host memory for the next
  /// call.
  Device,
  /// Also the ranks' copies of the weights and what was prepared from them, as
  /// far as no other program holds those. All weights must be set again.
  Everything,
};

class SessionState;

/// A bundle on the ranks of a session. A failed call leaves it usable, unless
/// the job is lost.
class Program {
public:
  /// These two make a session for the program alone.
  static Program fromFile(const std::filesystem::path &path,
                          const LoadOptions &options = {});
  static Program fromBytes(std::span<const uint8_t> bytes,
                           const LoadOptions &options = {});

  Program(Program &&) noexcept;
  Program &operator=(Program &&) noexcept;
  ~Program();

  /// "cpu" or "cuda".
  const std::string &getTarget() const;
  const std::vector<Port> &getInputs() const;
  /// Further inputs, which have defaults, such as a rollout's noise level.
  const std::vector<Port> &getOptionalInputs() const;
  const std::vector<Port> &getOutputs() const;
  /// A quantized weight "w" is listed with its "w.scale". Floats that are given
  /// for "w" stand for both.
  const std::vector<Port> &getWeights() const;
  /// What this process holds of each input, output and weight.
  const std::vector<Part> &getInputParts() const;
  const std::vector<Part> &getOutputParts() const;
  const std::vector<Part> &getWeightParts() const;

  /// Reads a safetensors file and computes all that depends on weights alone.
  /// Needed before `run` unless there are no weights, and may be repeated. The
  /// ranks keep what they need, so the file may change afterwards.
  void loadWeights(const std::filesystem::path &path);
  /// The same from memory, which ranks may read in place: keep it alive and
  /// unchanged until other weights have replaced these.
  void setWeights(const std::vector<WeightTensor> &weights);
  /// The same for some weights, and only for what depends on those. The others
  /// keep their values, unless setting weights has failed halfway, after which
  /// all are needed.
  void updateWeights(const std::vector<WeightTensor> &weights);

  /// Frees memory until the next call, or the next change of weights, takes it
  /// again. State stays, and so does what calls have saved while it is held. In
  /// a job, all processes release together.
  void release(Release what = Release::Buffers);

  /// Takes one tensor for each input and each output, in order. An output
  /// may not overlap any other tensor, and is unspecified after a failure.
  /// By default the GPUs have finished when this returns, so any stream may use
  /// the outputs.
  CallCounters run(const std::vector<InputTensor> &inputs,
                   const std::vector<OutputTensor> &outputs,
                   const CallOptions &options = {});

  /// The inputs and the outputs of the backward pass. A program without one has
  /// no gradients.
  const std::vector<Port> &getCotangents() const;
  const std::vector<Port> &getGradients() const;
  /// As `run`, for the backward pass of the call that gave `saved`. That stays
  /// usable. The weights must have the values that they had then.
  CallCounters runBackward(const Saved &saved,
                           const std::vector<InputTensor> &cotangents,
                           const std::vector<OutputTensor> &gradients,
                           const CallOptions &options = {});

  /// Those of this process's first rank. Loading warns of their problems, on
  /// standard error.
  const std::vector<Choice> &getChoices() const;

  /// What a call with this many steps costs, as JSON.
  std::string getReport(std::optional<int64_t> steps = {}) const;

private:
  friend class Session;
  struct Impl;
  explicit Program(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl;
};

/// Ranks, each a thread with its device: all in this process, or one in each
/// process of a job. Its programs share them, their connections and any weights
/// that they have in common, and so must have one target and number of ranks.
/// Calls from several threads take turns. Programs keep their session alive.
class Session {
public:
  explicit Session(const LoadOptions &options = {});

  Program loadFile(const std::filesystem::path &path);
  /// Keeps no reference to `bytes`.
  Program loadBytes(std::span<const uint8_t> bytes);
  /// As `Program::loadWeights`, for all its programs, which hold one copy.
  void loadWeights(const std::filesystem::path &path);

private:
  std::shared_ptr<SessionState> state;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_RUNTIME_H

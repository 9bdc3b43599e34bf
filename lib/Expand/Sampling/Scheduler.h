//===- Scheduler.h - The formulas of linear-Gaussian schedulers -----------===//

#ifndef SUFFUSE_LIB_EXPAND_SAMPLING_SCHEDULER_H
#define SUFFUSE_LIB_EXPAND_SAMPLING_SCHEDULER_H

#include "dialects/Graph/Builder.h"
#include "dialects/Sampler/Sampler.h"

namespace suffuse {

/// The formulas of a linear-Gaussian scheduler. Each is written once, and
/// serves for the table's f64 scalars and for tensors alike.
class Scheduler {
public:
  /// This step's point of those that are evenly spaced between two ends.
  using Spacing = function_ref<Value(double first, double last)>;
  /// Draws a number for each sample.
  using Draw = function_ref<Value(graph::Distribution)>;
  using ShapedDraw =
      function_ref<Value(graph::Distribution, ArrayRef<int64_t> shape)>;

  static std::unique_ptr<Scheduler> get(Attribute attr, graph::GraphBuilder &b);
  virtual ~Scheduler() = default;

  virtual Value getAlpha(Value t) = 0;
  virtual Value getSigma(Value t) = 0;
  virtual Value getAlphaDot(Value t) = 0;
  virtual Value getSigmaDot(Value t) = 0;
  virtual Value getSigmaInverse(Value level) = 0;
  virtual Value getTimestep(Spacing lin) = 0;
  /// Whether the 0 after the last step is one of the evenly spaced points.
  virtual bool spacesFinalZero() { return false; }
  virtual Value drawForTime(Draw draw) {
    return draw(graph::Distribution::Uniform);
  }
  /// A training time, from what `drawForTime` gives.
  virtual Value getSampleTime(Value drawn) = 0;
  virtual Value getLossWeight(Value t) = 0;
  /// What multiplies a sample's normal noise. `chi2` is recorded, or null.
  virtual Value getNoiseScale(Value t, Value /*chi2*/, ShapedDraw) {
    return getSigma(t);
  }

  /// g^2 / (2 * sigma), where g is the diffusion.
  Value getNoiseRate(Value t);
  /// The factors of the latents and of the model's prediction in dx/dt.
  std::pair<Value, Value> getSlope(Value t, sampler::Prediction prediction,
                                   sampler::DenoisingType type);

protected:
  explicit Scheduler(graph::GraphBuilder &b) : b(b) {}

  graph::GraphBuilder &b;

private:
  Value getDrift(Value t);
};

/// Checks the functions that `op` names, in its scheduler or its solver.
LogicalResult checkFormulas(Operation *op);
/// The function `name` of each element of `x`, computed in f64.
Value applyFormula(graph::GraphBuilder &b, FlatSymbolRefAttr name, Value x);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_SAMPLING_SCHEDULER_H

//===- SamplerAttrs.cpp - The schedulers' and solvers' parameters ---------===//

#include "dialects/Sampler/Sampler.h"
#include "lib/Support/Limits.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>
#include <numbers>

using namespace suffuse;
using namespace suffuse::sampler;

static constexpr int64_t maxLevels = 1'000'000;
/// For each count of a tabulated scheduler, whose rows grow with their square.
static constexpr int64_t maxTabulated = 100;

/// Takes `7` as well as `7.0`.
static FailureOr<Real> parseReal(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  Attribute number;
  if (parser.parseAttribute(number))
    return failure();
  if (auto integer = dyn_cast<IntegerAttr>(number))
    return Real(integer.getValue().signedRoundToDouble());
  auto real = dyn_cast<FloatAttr>(number);
  if (real && real.getValue().isFinite())
    return Real(real.getValueAsDouble());
  return parser.emitError(loc, "expected a finite number");
}

static void printReal(AsmPrinter &printer, Real real) {
  printer.printFloat(APFloat(real.value));
}

static FailureOr<PerChannel> parsePerChannel(AsmParser &parser) {
  PerChannel result;
  result.isList = succeeded(parser.parseOptionalLSquare());
  do {
    FailureOr<Real> value = parseReal(parser);
    if (failed(value))
      return failure();
    result.values.push_back(*value);
  } while (result.isList && succeeded(parser.parseOptionalComma()));
  if (result.isList && parser.parseRSquare())
    return failure();
  return result;
}

static void printPerChannel(AsmPrinter &printer, const PerChannel &reals) {
  printer << (reals.isList ? "[" : "");
  llvm::interleaveComma(reals.values, printer,
                        [&](Real value) { printReal(printer, value); });
  printer << (reals.isList ? "]" : "");
}

#define GET_ATTRDEF_CLASSES
#include "dialects/Sampler/SamplerAttrs.cpp.inc"

void SamplerDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Sampler/SamplerAttrs.cpp.inc"
      >();
}

namespace {
/// Checks parameters in turn, and reports the first that is at fault.
class Checks {
public:
  explicit Checks(function_ref<InFlightDiagnostic()> emitError)
      : emitError(emitError) {}
  operator LogicalResult() const { return success(isSound); }

  Checks &require(bool holds, const std::string &message) {
    if (isSound && !holds) {
      emitError() << message;
      isSound = false;
    }
    return *this;
  }
  Checks &must(bool holds, const char *name, const char *rule, double value) {
    return require(holds,
                   fmt::format("{} must {}, but is {}", name, rule, value));
  }
  Checks &positive(const char *name, double value) {
    return must(value > 0, name, "be positive", value);
  }
  Checks &notNegative(const char *name, double value) {
    return must(value >= 0, name, "not be negative", value);
  }
  Checks &fraction(const char *name, double value) {
    return must(value > 0 && value <= 1, name, "lie in (0, 1]", value);
  }
  Checks &between(const char *name, double value, double low, double high) {
    return require(value >= low && value <= high,
                   fmt::format("{} must lie in [{}, {}], but is {}", name, low,
                               high, value));
  }
  Checks &ordered(const char *lowName, double low, const char *highName,
                  double high) {
    return require(low <= high, fmt::format("{} {} is below {} {}", highName,
                                            high, lowName, low));
  }

  Checks &sigmas(double low, double high) {
    return positive("sigma_min", low)
        .ordered("sigma_min", low, "sigma_max", high);
  }
  Checks &karras(double low, double high, double rho, const PerChannel &data) {
    for (double value : data.values)
      positive("sigma_data", value);
    return sigmas(low, high).positive("rho", rho);
  }
  Checks &churn(double churn, double low, double high, double noise,
                int64_t steps, Attribute level, Attribute inverse) {
    return require(!level == !inverse,
                   "sigma_fn and sigma_inv_fn come together")
        .notNegative("S_churn", churn)
        .notNegative("S_min", low)
        .ordered("S_min", low, "S_max", high)
        .notNegative("S_noise", noise)
        .positive("num_steps", steps);
  }
  Checks &flow(double noiseLevel, double clipValue) {
    return notNegative("noise_level", noiseLevel)
        .positive("diffusion_clip_value", clipValue);
  }

private:
  function_ref<InFlightDiagnostic()> emitError;
  bool isSound = true;
};

/// What `edm` is parsed into. A generated parser has one name for each.
struct EdmParameters {
  SmallVector<std::pair<StringRef, Real *>> getReals() {
    return {{"sigma_min", &sigmaMin},
            {"sigma_max", &sigmaMax},
            {"rho", &rho},
            {"P_mean", &pMean},
            {"P_std", &pStd}};
  }

  Real sigmaMin = 0.002, sigmaMax = 80, rho = 7, pMean = -1.2, pStd = 1.2;
  PerChannel sigmaData = 0.5;
};
} // namespace

//===----------------------------------------------------------------------===//
// Schedulers
//===----------------------------------------------------------------------===//

Attribute EdmAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  EdmParameters p;
  llvm::StringSet<> seen;
  auto assign = [](auto &target, const auto &parsed) {
    if (succeeded(parsed))
      target = *parsed;
    return success(succeeded(parsed));
  };
  auto parseEntry = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef key;
    if (parser.parseKeyword(&key) || parser.parseEqual())
      return failure();
    if (seen.insert(key.lower()).second) {
      if (key == "sigma_data")
        return assign(p.sigmaData, parsePerChannel(parser));
      for (auto [name, value] : p.getReals())
        if (key == name || key == name.lower())
          return assign(*value, parseReal(parser));
    }
    return parser.emitError(loc, "duplicate or unknown parameter: ") << key;
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseEntry))
    return {};
  return parser.getChecked<EdmAttr>(start, parser.getContext(), p.sigmaMin,
                                    p.sigmaMax, p.rho, p.sigmaData, p.pMean,
                                    p.pStd);
}

void EdmAttr::print(AsmPrinter &printer) const {
  EdmParameters defaults, own{getSigmaMin(), getSigmaMax(), getRho(),
                              getPMean(),    getPStd(),     getSigmaData()};
  llvm::ListSeparator comma;
  printer << "<";
  for (auto [entry, usual] : llvm::zip(own.getReals(), defaults.getReals()))
    if (*entry.second != *usual.second)
      printReal(printer << StringRef(comma) << entry.first << " = ",
                *entry.second);
  if (own.sigmaData != defaults.sigmaData)
    printPerChannel(printer << StringRef(comma) << "sigma_data = ",
                    own.sigmaData);
  printer << ">";
}

// TableGen declares these with its own names, and with parameters by value.
// NOLINTBEGIN(performance-unnecessary-value-param)
LogicalResult EdmAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              Real sigmaMin, Real sigmaMax, Real rho,
                              PerChannel sigmaData, Real, Real pStd) {
  return Checks(emitError)
      .karras(sigmaMin, sigmaMax, rho, sigmaData)
      .notNegative("P_std", pStd);
}

LogicalResult
EdmLogUniformAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                          Real sigmaMin, Real sigmaMax, Real rho,
                          PerChannel sigmaData) {
  return Checks(emitError).karras(sigmaMin, sigmaMax, rho, sigmaData);
}

LogicalResult
StudentTEdmAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        Real sigmaMin, Real sigmaMax, Real rho,
                        PerChannel sigmaData, Real, Real pStd, Real nu) {
  return Checks(emitError)
      .karras(sigmaMin, sigmaMax, rho, sigmaData)
      .notNegative("P_std", pStd)
      .must(nu > 2, "nu", "exceed 2", nu);
}
// NOLINTEND(performance-unnecessary-value-param)

LogicalResult VeAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                             Real sigmaMin, Real sigmaMax) {
  return Checks(emitError).sigmas(sigmaMin, sigmaMax);
}

LogicalResult VpAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                             Real betaMin, Real betaD, Real epsilonS,
                             Real tMax) {
  return Checks(emitError)
      .notNegative("beta_min", betaMin)
      .positive("beta_d", betaD)
      .positive("epsilon_s", epsilonS)
      .ordered("epsilon_s", epsilonS, "t_max", tMax);
}

static SmallVector<double> buildLadder(double sigmaMin, double sigmaMax,
                                       double c1, double c2, int64_t m) {
  auto getSignal = [&](int64_t j) {
    return std::pow(std::sin(std::numbers::pi * j / (2 * m * (1 + c2))), 2);
  };
  SmallVector<double> ladder;
  double level = 0;
  for (int64_t j = m; j > 0; --j) {
    double kept = std::max(getSignal(j - 1) / getSignal(j), c1);
    level = std::sqrt((level * level + 1) / kept - 1);
    if (level >= sigmaMin && level <= sigmaMax)
      ladder.push_back(level);
  }
  std::ranges::reverse(ladder);
  return ladder;
}

SmallVector<double> IddpmAttr::getLadder() const {
  return buildLadder(getSigmaMin(), getSigmaMax(), getC_1(), getC_2(), getM());
}

LogicalResult IddpmAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                Real sigmaMin, Real sigmaMax, Real c1, Real c2,
                                int64_t m) {
  Checks checks(emitError);
  if (failed(checks.sigmas(sigmaMin, sigmaMax)
                 .fraction("C_1", c1)
                 .notNegative("C_2", c2)
                 .must(m >= 1 && m <= maxLevels, "M", "be from 1 to a million",
                       m)))
    return failure();
  return checks.require(
      !buildLadder(sigmaMin, sigmaMax, c1, c2, m).empty(),
      fmt::format("no noise level lies between sigma_min {} and sigma_max {}",
                  sigmaMin.value, sigmaMax.value));
}

LogicalResult
RectifiedFlowAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                          Real tMin, Real tMax) {
  return Checks(emitError)
      .notNegative("t_min", tMin)
      .fraction("t_max", tMax)
      .ordered("t_min", tMin, "t_max", tMax);
}

LogicalResult ClipAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               Real low, Real high) {
  return Checks(emitError).ordered("low", low, "high", high);
}

LogicalResult
ThresholdAttr::verify(function_ref<InFlightDiagnostic()> emitError, Real ratio,
                      Real high) {
  return Checks(emitError)
      .between("ratio", ratio, 0, 1)
      .must(high >= 1, "high", "be at least 1", high);
}

LogicalResult
TabulatedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      int64_t order, int64_t extraCalls, int64_t history,
                      int64_t draws, Attribute limit) {
  return Checks(emitError)
      .between("order", order, 1, maxTabulated)
      .between("extra_calls", extraCalls, -maxSteps, maxSteps)
      .between("history", history, 0, maxTabulated)
      .between("draws", draws, 0, maxTabulated)
      .require(!limit || llvm::isa<ClipAttr, ThresholdAttr>(limit),
               "limit must be a clip or a threshold");
}

int64_t TabulatedAttr::countColumns() const {
  int64_t terms = 2 + getHistory() + getDraws(), sums = 1 + getHistory();
  return 2 + (getLimit() ? terms + sums * (terms + 1) : sums * terms);
}

LogicalResult RunAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              int64_t steps, int64_t start, Real,
                              DenseElementsAttr rows) {
  return Checks(emitError)
      .between("steps", steps, 1, maxSteps)
      .between("start", start, 0, steps - 1.0)
      .require(rows.getType().getRank() == 2 && rows.getElementType().isF64() &&
                   llvm::all_of(rows.getValues<double>(),
                                [](double x) { return std::isfinite(x); }),
               "rows must be a matrix of finite f64");
}

LogicalResult
DiffusersAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      DictionaryAttr config) {
  return success(DiffusersConfig::read(config, emitError).has_value());
}

DiffusersConfig DiffusersAttr::read() const {
  return *DiffusersConfig::read(getConfig(), nullptr);
}

std::optional<int64_t> sampler::countChannels(Attribute scheduler) {
  PerChannel data = TypeSwitch<Attribute, PerChannel>(scheduler)
                        .Case<EdmAttr, EdmLogUniformAttr, StudentTEdmAttr>(
                            [](auto edm) { return edm.getSigmaData(); })
                        .Default(PerChannel());
  return data.isList ? std::optional(std::ssize(data.values)) : std::nullopt;
}

//===----------------------------------------------------------------------===//
// Solvers
//===----------------------------------------------------------------------===//

LogicalResult HeunAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               Real alpha) {
  return Checks(emitError).fraction("Heun's alpha", alpha);
}

LogicalResult
EdmStochasticEulerAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               Real churn, Real low, Real high, Real noise,
                               int64_t steps, bool, FlatSymbolRefAttr level,
                               FlatSymbolRefAttr inverse, FlatSymbolRefAttr) {
  return Checks(emitError).churn(churn, low, high, noise, steps, level,
                                 inverse);
}

LogicalResult EdmStochasticHeunAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, Real alpha, Real churn,
    Real low, Real high, Real noise, int64_t steps, bool,
    FlatSymbolRefAttr level, FlatSymbolRefAttr inverse, FlatSymbolRefAttr) {
  return Checks(emitError)
      .fraction("Heun's alpha", alpha)
      .churn(churn, low, high, noise, steps, level, inverse);
}

template <typename Attr>
static Churn getChurn(Attr attr, bool variesLevel) {
  return {.gamma = std::min(attr.getSChurn() / attr.getNumSteps(),
                            std::numbers::sqrt2 - 1),
          .low = attr.getSMin(),
          .high = attr.getSMax(),
          .noise = attr.getSNoise(),
          .isInSigma = attr.getChurnInSigma(),
          .addsVarianceOfLevel = variesLevel,
          .level = attr.getSigmaFn(),
          .levelInverse = attr.getSigmaInvFn(),
          .diffusion = attr.getDiffusionFn()};
}

Solver Solver::get(Attribute attr) {
  return TypeSwitch<Attribute, Solver>(attr)
      .Case([](HeunAttr heun) { return Solver{{}, heun.getAlpha().value}; })
      .Case([](EdmStochasticEulerAttr euler) {
        return Solver{getChurn(euler, /*variesLevel=*/false), {}};
      })
      .Case([](EdmStochasticHeunAttr heun) {
        return Solver{getChurn(heun, /*variesLevel=*/true),
                      heun.getAlpha().value};
      })
      .Default(Solver());
}

//===----------------------------------------------------------------------===//
// Flow steps
//===----------------------------------------------------------------------===//

LogicalResult FlowSdeAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  Real noiseLevel, bool, bool, Real clipValue) {
  return Checks(emitError).flow(noiseLevel, clipValue);
}

LogicalResult FlowCpsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  Real noiseLevel, bool, bool, Real clipValue) {
  return Checks(emitError).flow(noiseLevel, clipValue);
}

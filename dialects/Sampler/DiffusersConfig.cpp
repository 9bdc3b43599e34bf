//===- DiffusersConfig.cpp - What a scheduler_config.json asks for --------===//
//
// A class reads only its own keys. As in diffusers, it ignores those of others,
// which a config gathers whenever it is converted.
//
//===----------------------------------------------------------------------===//

#include "dialects/Sampler/DiffusersConfig.h"

#include "llvm/ADT/StringSet.h"

#include <fmt/ranges.h>
#include <numbers>

using namespace suffuse;
using namespace suffuse::sampler;
using Kind = DiffusersConfig::Kind;

static constexpr double maxCount = 1e6, maxNumber = 1e12;

static std::optional<double> getNumber(Attribute attr) {
  if (auto real = dyn_cast<FloatAttr>(attr))
    return real.getValueAsDouble();
  if (auto integer = dyn_cast<IntegerAttr>(attr);
      integer && !isa<BoolAttr>(attr))
    return integer.getValue().signedRoundToDouble();
  return std::nullopt;
}

/// As a config file has it.
static std::string spell(Attribute attr) {
  if (std::optional<double> number = getNumber(attr))
    return fmt::to_string(*number);
  if (isa<UnitAttr>(attr))
    return "null";
  std::string text;
  llvm::raw_string_ostream(text) << attr;
  return text;
}

namespace {
struct Range {
  double low, high;
  bool isWhole = false;
  /// Whether `low` and `high` are themselves left out.
  bool isOpen = false;
};

constexpr Range positive{0, maxNumber, false, true},
    fraction{0, 1, false, true};

/// Gives each key's value or its default, and reports the first fault.
class Keys {
public:
  Keys(DictionaryAttr entries, function_ref<InFlightDiagnostic()> emitError)
      : entries(entries), emitError(emitError) {}

  void require(bool holds, const std::string &message) {
    if (isSound && !holds)
      emitError() << message;
    isSound &= holds;
  }

  bool has(StringRef key) {
    asked.insert(key);
    return entries.contains(key) && !isNull(key);
  }

  /// `_options` lists the keys that the user gave, which must not be ignored.
  bool finish() {
    auto options = entries.getAs<ArrayAttr>("_options");
    for (Attribute key : options ? options.getValue() : ArrayRef<Attribute>()) {
      auto name = dyn_cast<StringAttr>(key);
      require(name && asked.contains(name.strref()),
              fmt::format("the option {} is not implemented, or has no effect "
                          "with this config",
                          spell(key)));
    }
    return isSound;
  }

  bool getFlag(StringRef key, bool usual = false) {
    auto flag = entries.getAs<BoolAttr>(key);
    expect(!has(key) || flag, key, entries.get(key), "true or false");
    return flag ? flag.getValue() : usual && !isNull(key);
  }

  std::optional<double> findNumber(StringRef key, Range range) {
    return has(key) ? check(key, entries.get(key), range) : std::nullopt;
  }

  double getNumber(StringRef key, double usual, Range range) {
    require(!isNull(key),
            fmt::format("{} must be a number, but is null", key.str()));
    return findNumber(key, range).value_or(usual);
  }

  SmallVector<double> getList(StringRef key, Range range) {
    auto list = entries.getAs<ArrayAttr>(key);
    expect(!has(key) || list, key, entries.get(key), "a list");
    SmallVector<double> numbers;
    for (Attribute entry : list ? list.getValue() : ArrayRef<Attribute>())
      numbers.push_back(check(key, entry, range).value_or(range.high));
    return numbers;
  }

  /// The place of the key's value among `names`.
  template <typename Result = size_t>
  Result choose(StringRef key, ArrayRef<std::string_view> names,
                Result usual = {}) {
    if (!has(key) && !isNull(key))
      return usual;
    auto name = entries.getAs<StringAttr>(key);
    const auto *found =
        name ? llvm::find(names, std::string_view(name.strref())) : names.end();
    require(found != names.end(),
            fmt::format("{} {} is not implemented; there {} {}", key.str(),
                        spell(entries.get(key)),
                        names.size() > 1 ? "are" : "is",
                        fmt::join(names, ", ")));
    return found == names.end() ? usual
                                : static_cast<Result>(found - names.begin());
  }

  /// For features that we lack.
  void requireOff(ArrayRef<StringRef> keys, double off = 0) {
    for (StringRef key : keys) {
      if (!has(key))
        continue;
      Attribute value = entries.get(key);
      auto flag = dyn_cast<BoolAttr>(value);
      require(
          (flag ? flag.getValue() : ::getNumber(value)) == off,
          fmt::format("{} = {} is not implemented", key.str(), spell(value)));
    }
  }

  bool isSound = true;

private:
  bool isNull(StringRef key) const {
    return bool(entries.getAs<UnitAttr>(key));
  }

  void expect(bool holds, StringRef key, Attribute value,
              std::string_view what) {
    if (!holds)
      require(false, fmt::format("{} must be {}, but is {}", key.str(), what,
                                 spell(value)));
  }

  std::optional<double> check(StringRef key, Attribute value, Range range) {
    double number = ::getNumber(value).value_or(NAN);
    bool fits = range.isOpen ? range.low < number && number < range.high
                             : range.low <= number && number <= range.high;
    fits &= !range.isWhole || std::floor(number) == number;
    expect(fits, key, value,
           fmt::format("{} in {}{:g}, {:g}{}",
                       range.isWhole ? "a whole number" : "a number",
                       range.isOpen ? '(' : '[', range.low, range.high,
                       range.isOpen ? ')' : ']'));
    return fits ? std::optional(number) : std::nullopt;
  }

  DictionaryAttr entries;
  function_ref<InFlightDiagnostic()> emitError;
  llvm::StringSet<> asked;
};
} // namespace

/// Pipelines take mu from the number of tokens, on a line through two points.
static std::optional<double> findMu(Keys &keys) {
  std::optional<double> tokens = keys.findNumber("image_seq_len", positive);
  if (!tokens || keys.has("mu"))
    return keys.findNumber("mu", {-100, 100});
  double few = keys.getNumber("base_image_seq_len", 256, positive);
  double many = keys.getNumber("max_image_seq_len", 4096, positive);
  double low = keys.getNumber("base_shift", 0.5, {-100, 100});
  double high = keys.getNumber("max_shift", 1.15, {-100, 100});
  return low + (*tokens - few) * (high - low) / (many - few);
}

static void readFlowMatch(Keys &keys, DiffusersConfig &config) {
  keys.requireOff({"use_karras_sigmas", "use_exponential_sigmas",
                   "use_beta_sigmas", "invert_sigmas", "stochastic_sampling"});
  config.shiftTerminal = keys.findNumber("shift_terminal", {0, 1}).value_or(0);
  config.hasEvenSigmas = keys.getFlag("even_sigmas");
  config.lowestSigma = keys.findNumber("lowest_sigma", {0, 1});
  config.isDynamic = keys.getFlag("use_dynamic_shifting");
  if (!config.isDynamic) {
    config.shift = keys.getNumber("shift", 1, positive);
    return;
  }
  std::optional<double> mu = findMu(keys);
  keys.require(mu.has_value(),
               fmt::format("use_dynamic_shifting needs mu or image_seq_len, "
                           "and {}",
                           DiffusersConfig::evenSigmasAdvice));
  config.lacksSpacing = keys.has("image_seq_len") && !keys.has("even_sigmas");
  bool isLinear =
      keys.choose("time_shift_type", {"exponential", "linear"}) == 1;
  config.shift = isLinear ? mu.value_or(1) : std::exp(mu.value_or(0));
  keys.require(config.shift > 0 && config.shift < maxNumber,
               fmt::format("mu {} gives no usable shift", mu.value_or(0)));
}

static void readBetas(Keys &keys, DiffusersConfig &config) {
  using Schedule = DiffusersConfig::BetaSchedule;
  config.rescalesToZeroSnr = keys.getFlag("rescale_betas_zero_snr");
  config.betaSchedule = keys.choose<Schedule>(
      "beta_schedule", {"linear", "scaled_linear", "squaredcos_cap_v2"});
  int64_t count = config.trainSteps;
  if (keys.has("trained_betas")) {
    config.betas = keys.getList("trained_betas", fraction);
    keys.require(std::ssize(config.betas) == count,
                 fmt::format("trained_betas has {} entries, but "
                             "num_train_timesteps is {}",
                             config.betas.size(), count));
    return;
  }
  double first = keys.getNumber("beta_start", 0.0001, fraction);
  double last = keys.getNumber("beta_end", 0.02, fraction);
  auto getCosine = [&](double j) {
    return std::pow(
        std::cos((j / count + 0.008) / 1.008 * std::numbers::pi / 2), 2);
  };
  for (int64_t j = 0; j < count; ++j) {
    double way = static_cast<double>(j) / (count - 1);
    if (config.betaSchedule == Schedule::Linear)
      config.betas.push_back(std::lerp(first, last, way));
    else if (config.betaSchedule == Schedule::ScaledLinear)
      config.betas.push_back(
          std::pow(std::lerp(std::sqrt(first), std::sqrt(last), way), 2));
    else
      config.betas.push_back(
          std::min(1 - getCosine(j + 1) / getCosine(j), 0.999));
  }
}

static void readDdimOrDdpm(Keys &keys, DiffusersConfig &config) {
  keys.requireOff({"thresholding", "use_clipped_model_output"});
  if (keys.getFlag("clip_sample", true))
    config.clipRange = keys.getNumber("clip_sample_range", 1, positive);
  if (config.kind == Kind::Ddpm) {
    config.hasLargeVariance =
        keys.choose("variance_type",
                    {"fixed_small", "fixed_small_log", "fixed_large"}) == 2;
    return;
  }
  config.endsWithFullSignal = keys.getFlag("set_alpha_to_one", true);
  config.eta = keys.getNumber("eta", 0, {0, 1});
}

static void readSigmas(Keys &keys, DiffusersConfig &config) {
  keys.requireOff({"use_exponential_sigmas", "use_beta_sigmas"});
  config.hasKarrasSigmas = keys.getFlag("use_karras_sigmas");
  config.endsAtZero =
      keys.choose("final_sigmas_type", {"zero", "sigma_min"}) == 0;
  if (config.hasKarrasSigmas && keys.isSound)
    keys.require(
        llvm::is_sorted(llvm::reverse(config.getSignals())),
        "use_karras_sigmas is not implemented for noise levels that do "
        "not rise, as with rescale_betas_zero_snr on these betas");
}

static void readEuler(Keys &keys, DiffusersConfig &config) {
  keys.requireOff({"s_churn"});
  keys.choose("interpolation_type", {"linear"});
  keys.choose("timestep_type", {"discrete"});
  if (!config.hasKarrasSigmas)
    return;
  config.sigmaMax = keys.findNumber("sigma_max", positive);
  config.sigmaMin = keys.findNumber(
      "sigma_min", {0, config.sigmaMax.value_or(maxNumber), false, true});
}

static void readMultistep(Keys &keys, DiffusersConfig &config) {
  bool isUniPc = config.kind == Kind::UniPc;
  keys.requireOff({"thresholding"});
  config.order =
      keys.getNumber("solver_order", 2, {1, isUniPc ? 3. : 2., true});
  config.lowersOrderLast = keys.getFlag("lower_order_final", true);
  // The other class's types mean the default.
  config.isSecondVariant =
      keys.choose("solver_type", {"midpoint", "heun", "bh2", "bh1",
                                  "logrho"}) == (isUniPc ? 3 : 1);
  config.hasFlowSigmas = keys.getFlag("use_flow_sigmas");
  keys.require(!config.hasFlowSigmas || !config.hasKarrasSigmas,
               "use_karras_sigmas is not implemented with use_flow_sigmas");
  config.shift = keys.getNumber("flow_shift", 1, positive);
  if (keys.getFlag("use_dynamic_shifting")) {
    keys.choose("time_shift_type", {"exponential"});
    std::optional<double> mu = findMu(keys);
    keys.require(mu || !isUniPc,
                 "use_dynamic_shifting needs mu or image_seq_len");
    if (mu)
      config.shift = std::exp(*mu);
  }

  if (isUniPc) {
    keys.requireOff({"solver_p"});
    keys.requireOff({"predict_x0"}, 1);
    if (config.hasFlowSigmas)
      keys.requireOff({"shift_terminal"});
    if (config.hasKarrasSigmas)
      keys.requireOff({"sigma_min", "sigma_max"});
    llvm::append_range(config.uncorrectedSteps,
                       keys.getList("disable_corrector", {0, maxCount, true}));
    return;
  }
  keys.requireOff({"use_lu_lambdas"});
  keys.requireOff({"lambda_min_clipped"}, -HUGE_VAL);
  // Only the learned ones would change anything.
  if (keys.has("variance_type"))
    keys.choose("variance_type", {"fixed_small", "fixed_small_log",
                                  "fixed_large", "fixed_large_log"});
  config.takesEulerLast = keys.getFlag("euler_at_final");
  config.isSde =
      keys.choose("algorithm_type", {"dpmsolver++", "sde-dpmsolver++"}) == 1;
}

std::optional<DiffusersConfig>
DiffusersConfig::read(DictionaryAttr entries,
                      function_ref<InFlightDiagnostic()> emitError) {
  Keys keys(entries, emitError);
  DiffusersConfig config;
  keys.require(
      keys.has("_class_name"),
      "the config has no _class_name to say which scheduler it is for");
  config.kind = keys.choose<Kind>(
      "_class_name",
      {"FlowMatchEulerDiscreteScheduler", "DDIMScheduler", "DDPMScheduler",
       "EulerDiscreteScheduler", "DPMSolverMultistepScheduler",
       "UniPCMultistepScheduler"});
  config.trainSteps =
      keys.getNumber("num_train_timesteps", 1000, {2, maxCount, true});
  if (config.kind != Kind::Ddim)
    keys.requireOff({"eta"});
  if (config.kind == Kind::FlowMatch) {
    readFlowMatch(keys, config);
    return keys.finish() ? std::optional(config) : std::nullopt;
  }

  keys.requireOff({"even_sigmas"});
  // Early configs said so in place of `prediction_type`.
  keys.requireOff({"predict_epsilon"}, 1);
  readBetas(keys, config);
  bool isDdimOrDdpm = config.kind == Kind::Ddim || config.kind == Kind::Ddpm;
  config.spacing =
      keys.choose("timestep_spacing", {"linspace", "leading", "trailing"},
                  isDdimOrDdpm ? Spacing::Leading : Spacing::Linspace);
  config.stepsOffset = keys.getNumber("steps_offset", 0, {0, maxCount, true});
  std::string_view targets[] = {"epsilon", "sample", "v_prediction",
                                "flow_prediction"};
  config.target = keys.choose<Target>(
      "prediction_type", ArrayRef(targets).drop_back(!config.isMultistep()));
  if (isDdimOrDdpm) {
    readDdimOrDdpm(keys, config);
  } else {
    readSigmas(keys, config);
    (config.isMultistep() ? readMultistep : readEuler)(keys, config);
  }
  return keys.finish() ? std::optional(config) : std::nullopt;
}

std::optional<int64_t> DiffusersConfig::getMostSteps() const {
  if (kind == Kind::Ddim || kind == Kind::Ddpm)
    return trainSteps;
  if (isMultistep() && !hasKarrasSigmas && !hasFlowSigmas)
    return trainSteps - 1;
  return std::nullopt;
}

SmallVector<double> DiffusersConfig::getSignals() const {
  SmallVector<double> signals;
  for (double beta : betas)
    signals.push_back((signals.empty() ? 1 : signals.back()) * (1 - beta));
  if (!rescalesToZeroSnr)
    return signals;
  double first = std::sqrt(signals.front()), last = std::sqrt(signals.back());
  for (double &signal : signals)
    signal = std::pow((std::sqrt(signal) - last) * first / (first - last), 2);
  // The others work with noise levels, which must be finite.
  if (kind != Kind::Ddim && kind != Kind::Ddpm)
    signals.back() = 0x1p-24;
  return signals;
}

//===- Options.cpp - The command line of suffuse-run ----------------------===//

#include "tools/suffuse-run/Options.h"

#include "lib/Support/Fail.h"
#include "lib/Support/Limits.h"
#include "lib/Support/Units.h"

#include <CLI/CLI.hpp>

#include <charconv>

namespace suffuse::runtime {

constexpr const char *examples = R"(Examples:
  suffuse-run terrain.sfb --seed 7 --steps 12 -o field.npy --png field.png
  suffuse-run unet.sfb --weights ema.safetensors --input x=x.npy -o y.npy
  suffuse-run two.sfb -o sample=sample.npy -o trajectory=trajectory.npy
  suffuse-run terrain.sfb --threads 1 --repeat 10 --report times.json
  mpirun -n 8 suffuse-run terrain.sfb -o field.npy --trace timeline.json

A bundle holds native code: run only those that you would trust as a program.)";

/// CLI11's own conversion reads 010 as octal, and wraps or saturates silently.
template <typename Number>
static Number parseNumber(std::string_view flag, std::string_view text,
                          Number low, Number high) {
  text = trim(text);
  Number value{};
  const char *first = text.data(), *last = first + text.size();
  auto [end, error] = std::from_chars(first, last, value);
  if (error != std::errc() || end != last || !(value >= low && value <= high))
    fail("{} takes a {} from {} to {}, not '{}'", flag,
         std::is_integral_v<Number> ? "whole number" : "number", low, high,
         text);
  return value;
}

template <typename Number>
static CLI::Option *addNumber(CLI::App &app, const std::string &flag,
                              auto &target, Number low, Number high,
                              const std::string &help) {
  auto store = [&target, flag, low, high](const std::string &text) {
    target = std::remove_reference_t<decltype(target)>(
        parseNumber(flag, text, low, high));
  };
  return app.add_option_function<std::string>(flag, store, help)
      ->type_name("N");
}

static std::vector<int64_t> parseGpus(const std::string &list) {
  std::vector<int64_t> gpus;
  for (size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
    end = list.find(',', begin);
    gpus.push_back(parseNumber<int64_t>(
        "--devices", list.substr(begin, end - begin), 0, INT32_MAX));
  }
  return gpus;
}

static void addPath(CLI::App &app, const std::string &flag,
                    std::optional<std::string> &target,
                    const std::string &help) {
  auto store = [&target](const std::string &text) { target = text; };
  app.add_option_function<std::string>(flag, store, help)->type_name("FILE");
}

std::optional<Options> parseOptions(int argc, const char *const *argv) {
  Options options;
  CLI::App app("Runs a bundle made by suffuse-compile, with a thread for each "
               "rank, or with a process for each under mpirun or srun.",
               "suffuse-run");
  app.footer(examples);
  app.set_version_flag("--version", "suffuse-run " SUFFUSE_VERSION);

  app.add_option("bundle", options.bundle, "The compiled program (.sfb)")
      ->type_name("FILE")
      ->required();
  addPath(app, "--weights", options.weights,
          "Default: the bundle's path with .safetensors");
  app.add_option("--input", options.inputs, "A .npy file for each input")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  addNumber<uint64_t>(app, "--seed", options.call.seed, 0, UINT64_MAX,
                      "The seed of all noise (default 0)");
  addNumber<int64_t>(app, "--steps", options.call.steps, 1, maxSteps,
                     "Sampling steps (default: as compiled)");
  addNumber<int64_t>(app, "--threads", options.load.threads, 1, 4096,
                     "Threads for each rank (default: cores / ranks)");
  app.add_option_function<std::string>(
         "--devices",
         [&](const std::string &list) {
           options.load.devices = parseGpus(list);
         },
         "GPUs that the ranks take in turn (default: all)")
      ->type_name("N,...");
  addNumber<double>(app, "--timeout", options.call.timeout, 0.001, 1e9,
                    "How long a rank may wait for another (default 300)")
      ->type_name("SECONDS");
  app.add_option("-o,--output", options.outputs,
                 "A .npy file for each result, in order or by name")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  addPath(app, "--png", options.png, "A picture of the first result");
  addPath(app, "--report", options.report,
          "Work, traffic, memory and times, as JSON");
  addPath(app, "--trace", options.trace,
          "A timeline of the last call, for Perfetto");
  app.add_flag("--check-finite", options.call.checksFinite,
               "Stop at the first kernel that stores a NaN or an infinity "
               "(slow); for the very op, compile with --unfused");
  app.add_flag("--root-files", options.usesRootFiles,
               "Under a launcher, only rank 0 reads inputs and writes results");
  addNumber<int64_t>(app, "--repeat", options.repeat, 1, 1'000'000,
                     "Run the call N times, to time it");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError &error) {
    fail("{}; see suffuse-run --help", error.what());
  }
  return options;
}

} // namespace suffuse::runtime

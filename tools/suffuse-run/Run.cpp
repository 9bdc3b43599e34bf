//===- Run.cpp - From files through a program to files --------------------===//

#include "tools/suffuse-run/Run.h"

#include "lib/Support/Fail.h"
#include "tools/suffuse-run/Preview.h"
#include "tools/suffuse-run/ProgressBar.h"
#include "tools/suffuse-run/TensorFiles.h"

#include <nlohmann/json.hpp>

namespace fs = std::filesystem;

namespace suffuse::runtime {

using Tensors = std::vector<HeldTensor>;

namespace {
struct Measurements {
  CallCounters lastCall;
  std::vector<double> seconds, deviceSeconds;
};
} // namespace

static void loadWeights(Program &program, const Options &options) {
  if (!options.weights && program.getWeights().empty())
    return;
  fs::path path = getWeightsPath(options);
  if (!options.weights && !fs::exists(path))
    fail("the program needs weights, and '{}' does not exist; name the file "
         "with --weights",
         path.string());
  program.loadWeights(path);
}

static Measurements runCalls(Program &program, const PortFiles &inputFiles,
                             const Tensors &inputs, Tensors &results,
                             const Options &options,
                             const std::function<bool()> &isInterrupted) {
  std::vector<InputTensor> from;
  std::vector<OutputTensor> to;
  CallOptions call = options.call;
  size_t required = program.getInputs().size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    InputTensor input(inputs[i].bytes, std::nullopt, inputs[i].holding);
    if (i < required)
      from.push_back(input);
    else if (inputFiles[i])
      call.optionalInputs.emplace(
          program.getOptionalInputs()[i - required].name, input);
  }
  for (HeldTensor &result : results)
    to.emplace_back(result.bytes, std::nullopt, result.holding);
  ProgressBar bar;
  int64_t callsDone = 0;
  call.progress = [&](int64_t done, int64_t steps) {
    if (isRoot(options))
      bar.show(callsDone * steps + done, options.repeat * steps);
    return !isInterrupted();
  };

  Measurements measured;
  for (; callsDone < options.repeat; ++callsDone) {
    call.traces = options.trace && callsDone + 1 == options.repeat;
    auto start = std::chrono::steady_clock::now();
    measured.lastCall = program.run(from, to, call);
    std::chrono::duration<double> elapsed =
        std::chrono::steady_clock::now() - start;
    measured.seconds.push_back(elapsed.count());
    measured.deviceSeconds.push_back(
        std::ranges::max(measured.lastCall.deviceSeconds));
  }
  return measured;
}

static std::vector<uint8_t> encodeReport(const std::string &counted,
                                         std::span<const Choice> choices,
                                         const Measurements &measured) {
  auto report = nlohmann::ordered_json::parse(counted);
  report["measured"] = {{"bytes_sent", measured.lastCall.bytesSent},
                        {"seconds", measured.seconds},
                        {"device_seconds", measured.deviceSeconds}};
  if (!measured.lastCall.skippedSteps.empty())
    report["measured"]["skipped_steps"] = measured.lastCall.skippedSteps;
  auto &listed = report["measured"]["choices"] =
      nlohmann::ordered_json::array();
  for (const auto &[subject, answer, problem] : choices)
    listed.push_back(
        {{"subject", subject}, {"answer", answer}, {"problem", problem}});
  // A problem may quote a path.
  std::string text =
      report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) +
      '\n';
  return {text.begin(), text.end()};
}

static void runOneProcess(const Options &options,
                          const std::function<bool()> &isInterrupted) {
  Program program = Program::fromFile(options.bundle, options.load);
  const std::vector<Port> &ports = program.getOutputs();
  PortFiles inputFiles = assignInputs(program.getInputs(), options.inputs,
                                      program.getOptionalInputs());
  PortFiles resultFiles = assignOutputs(ports, options.outputs);
  std::string counted = program.getReport(options.call.steps);
  if (options.png && ports.empty())
    fail("--png needs a result, and the program has none");
  if (options.png)
    checkPreviewable(ports.front());
  Destinations destinations(program, inputFiles, resultFiles, options);

  Tensors inputs = readInputs(program, inputFiles, options);
  loadWeights(program, options);
  Tensors results = destinations.makeRoomForResults();
  Measurements measured =
      runCalls(program, inputFiles, inputs, results, options, isInterrupted);

  destinations.addResults(results);
  if (isRoot(options)) {
    const std::string &trace = measured.lastCall.trace;
    if (options.png)
      destinations.add(*options.png,
                       drawPreview(ports.front(), results.front().bytes));
    if (options.report)
      destinations.add(*options.report,
                       encodeReport(counted, program.getChoices(), measured));
    if (options.trace)
      destinations.add(*options.trace, {trace.begin(), trace.end()});
  }
  if (isInterrupted())
    fail("interrupted");
  Job *job = options.load.job;
  if (job)
    job->await({"give the results their names"});
  destinations.commit();
  if (job)
    job->await({"end the run"});
}

void runFromFiles(const Options &options,
                  const std::function<bool()> &isInterrupted) {
  failTogether(options.load.job,
               [&] { runOneProcess(options, isInterrupted); });
}

} // namespace suffuse::runtime

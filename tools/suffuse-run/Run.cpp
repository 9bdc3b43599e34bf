//===- Run.cpp - From files through a program to files --------------------===//

#include "tools/suffuse-run/Run.h"

#include "lib/Bundle/Fail.h"
#include "lib/Bundle/Files.h"
#include "lib/Runtime/Formats/Npy.h"
#include "tools/suffuse-run/PortFiles.h"
#include "tools/suffuse-run/Preview.h"
#include "tools/suffuse-run/ProgressBar.h"

#include <nlohmann/json.hpp>

#include <deque>
#include <map>

namespace fs = std::filesystem;

namespace suffuse::runtime {

using Tensors = std::vector<std::vector<std::byte>>;

namespace {
struct Measurements {
  CallCounters lastCall;
  std::vector<double> seconds, deviceSeconds;
};
} // namespace

static fs::path getWeightsPath(const Options &options) {
  if (options.weights)
    return *options.weights;
  return fs::path(options.bundle).replace_extension(".safetensors");
}

/// Finds before a long run what would go wrong after it.
static void checkDestinations(const Options &options, PortFiles destinations) {
  auto identify = [](const fs::path &path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path), ignored);
  };
  std::map<fs::path, std::string_view> roles = {
      {identify(options.bundle), "the bundle"},
      {identify(getWeightsPath(options)), "the weights"}};

  destinations.insert(destinations.end(), {options.png, options.report});
  for (const std::optional<std::string> &path : destinations) {
    if (!path)
      continue;
    checkWritable(*path);
    if (fs::is_other(*path))
      continue;
    auto [entry, isNew] = roles.emplace(identify(*path), "another output");
    if (!isNew)
      fail("cannot write '{}': that file is also {}", *path, entry->second);
  }
}

static Tensors readInputs(const std::vector<Port> &ports,
                          const PortFiles &files) {
  Tensors tensors;
  for (size_t i = 0; i < ports.size(); ++i) {
    MappedFile file(*files[i]);
    try {
      tensors.push_back(decodeNpy(file.getBytes(),
                                  static_cast<fb::DType>(ports[i].dtype),
                                  ports[i].shape));
    } catch (const Error &error) {
      fail("{}: input '{}': {}", *files[i], ports[i].name, error.what());
    }
  }
  return tensors;
}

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

static Measurements runCalls(Program &program, const Tensors &inputs,
                             Tensors &results, const Options &options,
                             const std::function<bool()> &isInterrupted) {
  std::vector<InputTensor> from(inputs.begin(), inputs.end());
  std::vector<OutputTensor> to(results.begin(), results.end());
  ProgressBar bar;
  int64_t callsDone = 0;
  CallOptions call = options.call;
  call.progress = [&](int64_t done, int64_t steps) {
    bar.show(callsDone * steps + done, options.repeat * steps);
    return !isInterrupted();
  };

  Measurements measured;
  for (; callsDone < options.repeat; ++callsDone) {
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
                                         const Measurements &measured) {
  auto report = nlohmann::ordered_json::parse(counted);
  report["measured"] = {{"bytes_sent", measured.lastCall.bytesSent},
                        {"seconds", measured.seconds},
                        {"device_seconds", measured.deviceSeconds}};
  std::string text = report.dump(2) + '\n';
  return {text.begin(), text.end()};
}

void runFromFiles(const Options &options,
                  const std::function<bool()> &isInterrupted) {
  Program program = Program::fromFile(options.bundle, options.load);
  const std::vector<Port> &ports = program.getOutputs();
  PortFiles inputFiles = assignInputs(program.getInputs(), options.inputs);
  PortFiles resultFiles = assignOutputs(ports, options.outputs);
  std::string counted = program.getReport(options.call.steps);
  if (options.png && ports.empty())
    fail("--png needs a result, and the program has none");
  if (options.png)
    checkPreviewable(ports.front());
  checkDestinations(options, resultFiles);

  Tensors inputs = readInputs(program.getInputs(), inputFiles), results;
  loadWeights(program, options);
  for (const Port &port : ports)
    results.emplace_back(port.getByteCount());
  Measurements measured =
      runCalls(program, inputs, results, options, isInterrupted);

  std::deque<std::vector<uint8_t>> contents;
  FileTransaction files;
  auto add = [&](const std::string &path, std::vector<uint8_t> bytes) {
    files.add(path, contents.emplace_back(std::move(bytes)));
  };
  for (size_t i = 0; i < ports.size(); ++i)
    if (resultFiles[i])
      add(*resultFiles[i],
          encodeNpy({static_cast<fb::DType>(ports[i].dtype), results[i]},
                    ports[i].shape));
  if (options.png)
    add(*options.png, drawPreview(ports.front(), results.front()));
  if (options.report)
    add(*options.report, encodeReport(counted, measured));
  if (isInterrupted())
    fail("interrupted");
  files.commit();
}

} // namespace suffuse::runtime

//===- TensorFiles.cpp - Inputs and results, between files and ranks ------===//

#include "tools/suffuse-run/TensorFiles.h"

#include "lib/Runtime/Formats/Npy.h"
#include "lib/Runtime/Parts.h"
#include "lib/Support/Fail.h"
#include "lib/Support/Files.h"

#include <map>

namespace fs = std::filesystem;

namespace suffuse::runtime {

bool isRoot(const Options &options) {
  return !options.load.job || options.load.job->getRank() == 0;
}

fs::path getWeightsPath(const Options &options) {
  if (options.weights)
    return *options.weights;
  // In a name such as sd_v1.4, what follows the dot tells two models apart.
  fs::path path = options.bundle;
  if (path.extension() == ".sfb")
    path.replace_extension();
  return path += ".safetensors";
}

std::vector<HeldTensor> readInputs(const Program &program,
                                   const PortFiles &files,
                                   const Options &options) {
  Holding holding = options.usesRootFiles ? Holding::Root : Holding::Part;
  size_t required = program.getInputs().size();
  std::vector<HeldTensor> tensors(required, {holding});
  tensors.resize(files.size(),
                 {options.usesRootFiles ? Holding::Root : Holding::Whole});
  if (holding == Holding::Root && !isRoot(options))
    return tensors;
  for (size_t i = 0; i < files.size(); ++i) {
    if (!files[i])
      continue;
    const Port &port = i < required ? program.getInputs()[i]
                                    : program.getOptionalInputs()[i - required];
    InputFile file(*files[i]);
    try {
      tensors[i].bytes = readNpyPart(file, getDType(port), port.shape,
                                     tensors[i].holding == Holding::Part
                                         ? program.getInputParts()[i]
                                         : makeWholePart(port.shape));
    } catch (const Error &error) {
      fail("{}: input '{}': {}", *files[i], port.name, error.what());
    }
  }
  return tensors;
}

Destinations::Destinations(const Program &program, const PortFiles &inputs,
                           PortFiles paths, const Options &options)
    : program(program), files(std::move(paths)), options(options) {
  // Rank 0 decides, so the others need not be told the same files.
  std::string plan;
  if (isRoot(options)) {
    checkPaths(inputs);
    for (size_t i = 0; i < files.size(); ++i) {
      bool isStream = files[i] && !FileTransaction().add(*files[i], {});
      bool isNeededWhole = isStream || (files[i] && options.usesRootFiles) ||
                           (i == 0 && options.png);
      plan += static_cast<char>(isNeededWhole ? Holding::Root : Holding::Part);
    }
  }
  for (char holding : share("plan the results", plan))
    holdings.push_back(static_cast<Holding>(holding));
  if (options.load.job)
    checkSharing();
}

/// Returns the note of rank 0.
std::string Destinations::share(const std::string &purpose,
                                std::string note) const {
  if (Job *job = options.load.job)
    return job
        ->await(
            {.purpose = purpose, .note = std::move(note), .sharesNotes = true})
        .front();
  return note;
}

void Destinations::checkPaths(const PortFiles &inputs) const {
  auto identify = [](const fs::path &path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path), ignored);
  };
  std::map<fs::path, std::string_view> roles = {
      {identify(options.bundle), "the bundle"},
      {identify(getWeightsPath(options)), "the weights"}};
  auto claim = [&](const std::optional<std::string> &path,
                   std::string_view ending) {
    if (!path)
      return;
    checkWritable(*path);
    if (fs::is_other(*path))
      return;
    auto [entry, isNew] = roles.emplace(identify(*path), "another output");
    if (!isNew)
      fail("cannot write '{}': that file is also {}", *path, entry->second);
    checkEnding(*path, ending);
  };
  for (const std::optional<std::string> &path : files)
    claim(path, ".npy");
  // A result may take the place of an input, but nothing else may.
  for (const std::optional<std::string> &path : inputs)
    if (path)
      roles.emplace(identify(*path), "an input");
  claim(options.png, ".png");
  claim(options.report, ".json");
  claim(options.trace, ".json");
}

std::vector<Destinations::Draft>
Destinations::beginFiles(FileTransaction &owner) const {
  std::vector<Draft> drafts(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    const Port &port = program.getOutputs()[i];
    std::string note;
    if (isRoot(options) && files[i] && holdings[i] == Holding::Part) {
      std::optional<fs::path> temporary = owner.add(*files[i], {});
      if (!temporary)
        fail("cannot write '{}': it is no longer a file", *files[i]);
      std::vector<uint8_t> header = encodeNpyHeader(getDType(port), port.shape);
      FilePatch patch(*temporary, *files[i]);
      patch.write(0, std::as_bytes(std::span(header)));
      patch.flush();
      note = fs::absolute(*temporary).string() + '\0' + *files[i];
    }
    note = share("write the results", note);
    if (size_t end = note.find('\0'); end != std::string::npos)
      drafts[i] = {note.substr(0, end), note.substr(end + 1)};
  }
  return drafts;
}

void Destinations::checkSharing() const {
  FileTransaction trial;
  for (const auto &[temporary, name] : beginFiles(trial))
    if (std::error_code ignored;
        !temporary.empty() && !fs::exists(temporary, ignored))
      fail("cannot write a part of '{}': this host does not share that folder "
           "with rank 0; use --root-files",
           name);
  share("check the results' folders", "");
}

std::vector<HeldTensor> Destinations::makeRoomForResults() const {
  std::vector<HeldTensor> results;
  for (size_t i = 0; i < holdings.size(); ++i) {
    Port held = program.getOutputs()[i];
    if (holdings[i] == Holding::Part)
      held.shape = program.getOutputParts()[i].shape;
    else if (!isRoot(options))
      held.shape = {0};
    results.push_back(
        {holdings[i], std::vector<std::byte>(held.getByteCount())});
  }
  return results;
}

void Destinations::addResults(const std::vector<HeldTensor> &results) {
  std::vector<Draft> drafts = beginFiles(transaction);
  for (size_t i = 0; i < results.size(); ++i) {
    const Port &port = program.getOutputs()[i];
    const Part &part = program.getOutputParts()[i];
    TensorView elements{getDType(port), results[i].bytes};
    if (!drafts[i].temporary.empty() && !part.isSpare)
      writeNpyPart(FilePatch(drafts[i].temporary, drafts[i].name), elements,
                   port.shape, part);
    if (holdings[i] == Holding::Root && isRoot(options) && files[i])
      add(*files[i], encodeNpy(elements, port.shape));
  }
}

void Destinations::add(const std::string &path, std::vector<uint8_t> bytes) {
  transaction.add(path, contents.emplace_back(std::move(bytes)));
}

} // namespace suffuse::runtime

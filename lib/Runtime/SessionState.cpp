//===- SessionState.cpp - A session's ranks and programs, and its turn ----===//

#include "lib/Runtime/SessionState.h"

namespace suffuse::runtime {

bool Turn::isHeldByThisThread(const std::mutex &mutex) {
  for (const Turn *held = innermost; held; held = held->outer)
    if (held->lock.mutex() == &mutex)
      return true;
  return false;
}

Turn::Turn(std::mutex &mutex) {
  if (isHeldByThisThread(mutex))
    fail("a program cannot be called or updated from within its own call, "
         "nor from within that of another of its session or job");
  lock = std::unique_lock(mutex);
  innermost = this;
}

std::mutex &SessionState::getTurn() {
  return options.job ? options.job->getGroup().getTurn() : turn;
}

void SessionState::dropRetired() {
  programs.remove_if(
      [](const LoadedProgram &program) { return program.isRetired.load(); });
}

void SessionState::operate(const std::function<void()> &work,
                           std::optional<Seconds> timeout) {
  if (isForked())
    fail("the program's threads stayed behind when this process was forked; "
         "load it again");
  Turn held(getTurn());
  dropRetired();
  failTogether(options.job, work, timeout);
  dropRetired();
}

void SessionState::retire(LoadedProgram &program) {
  program.isRetired = true;
  if (isForked() || Turn::isHeldByThisThread(getTurn()))
    return;
  if (std::unique_lock lock(getTurn(), std::try_to_lock); lock)
    dropRetired();
}

LoadedProgram &SessionState::load(std::unique_ptr<fb::BundleT> bundle,
                                  std::span<const uint8_t> bytes) {
  bool isFirst = !ranks;
  size_t loaded = programs.size();
  try {
    LoadedProgram &program =
        programs.emplace_back(std::move(bundle), bytes,
                              options.job ? &options.job->getGroup() : nullptr);
    if (isFirst)
      ranks.emplace(*program.bundle, options);
    ranks->checkFits(*program.bundle);
    program.start(*ranks);
    return program;
  } catch (...) {
    // The processes of a job may have come differently far, and end up alike.
    if (ranks)
      ranks->disconnect();
    if (programs.size() > loaded)
      programs.pop_back();
    if (isFirst)
      ranks.reset();
    throw;
  }
}

void SessionState::loadWeights(const std::filesystem::path &path,
                               std::vector<LoadedProgram *> chosen) {
  auto file = std::make_shared<InputFile>(path);
  // No caller's identity begins with a zero byte.
  std::string origin = fmt::format("{}{}:", '\0', fileCount++);
  GivenWeights given = blameFile(
      path, [&] { return listWeights(openSafetensors(file), origin); });
  auto read = [&](const LoadedProgram *program) {
    return blameFile(
        path, [&] { return program->readWeights(given, /*needsAll=*/true); });
  };
  if (chosen.empty())
    for (LoadedProgram &program : programs)
      chosen.push_back(&program);
  // A file that does not fit them all changes none.
  std::ranges::for_each(chosen, read);
  for (LoadedProgram *program : chosen)
    program->prepare(read(program));
}

} // namespace suffuse::runtime

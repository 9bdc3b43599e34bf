//===- ProcessClique.cpp - A clique with a process for each rank ----------===//

#include "test/cuda-stand-in/Libraries/ProcessClique.h"
#include "test/cuda-stand-in/Core/Machine.h"

#include <fstream>
#include <set>
#include <thread>

namespace fs = std::filesystem;

namespace suffuse::standin {

namespace {

void publish(const fs::path &path, const std::string &bytes) {
  fs::path draft = fs::path(path) += ".draft";
  std::ofstream(draft, std::ios::binary) << bytes;
  std::error_code error;
  fs::rename(draft, path, error);
  require(!error, "cannot write {}: {}", path.string(), error.message());
}

std::optional<std::string> read(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(file), {});
}

} // namespace

std::optional<fs::path> ProcessClique::makeFolder() {
  fs::path parent;
  if (const char *file = std::getenv("TORCHELASTIC_ERROR_FILE"))
    parent = fs::path(file).parent_path();
  else if (const char *folder = std::getenv("PMIX_SERVER_TMPDIR"))
    parent = folder;
  if (parent.empty())
    return std::nullopt;
  std::string name = parent / "nccl-XXXXXX";
  require(mkdtemp(name.data()) != nullptr, "cannot make {}", name);
  return name;
}

void ProcessClique::join(int rank, int device) {
  Clique::join(rank, device);
  ownRank = rank;
  publish(folder / fmt::to_string(rank), fmt::to_string(device));
  std::thread([self = shared_from_this()] {
    bool goesOn = true;
    auto step = [&] {
      goesOn = self->poll();
      return 0;
    };
    while (goesOn && Machine::get().enter("NCCL's proxy", {}, step) == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }).detach();
}

fs::path ProcessClique::getPath(const Transfer &transfer, uint64_t number,
                                std::string_view kind) const {
  return folder / fmt::format("{}-{}-{}.{}",
                              transfer.isSend ? transfer.rank : transfer.peer,
                              transfer.isSend ? transfer.peer : transfer.rank,
                              number, kind);
}

void ProcessClique::post(const Posted &posted) {
  const Transfer &own = posted.transfer;
  if (!own.isSend)
    publish(getPath(own, postedReceives[own.peer]++, "wanted"),
            fmt::to_string(own.getRange().size()));
  members[ownRank].unmatched.push_back(posted);
  posted.operation->awaited.push_back(own.describe());
}

bool ProcessClique::tryToFinish(const Posted &posted) {
  const Transfer &own = posted.transfer;
  uint64_t &number = finishedCounts[{own.peer, own.isSend}];
  fs::path awaited = getPath(own, number, own.isSend ? "wanted" : "sent");
  std::optional<std::string> text = read(awaited);
  if (!text)
    return false;
  Memory &memory = Machine::get().memory;
  if (own.isSend) {
    require(*text == fmt::to_string(own.getRange().size()),
            "mismatched sizes: rank {} sends {} bytes, and rank {} receives {}",
            own.rank, own.getRange().size(), own.peer, *text);
    publish(getPath(own, number, "sent"),
            memory.save(*posted.operation, own.getRange()));
  } else {
    memory.restore(*posted.operation, own.getRange(), *text);
  }
  std::error_code ignored;
  fs::remove(awaited, ignored);
  ++number;
  release(posted);
  return true;
}

bool ProcessClique::poll() {
  Member &self = members[ownRank];
  if (self.hasLeft || self.hasAborted)
    return false;
  for (int rank = 0; rank < getSize(); ++rank)
    if (!members[rank].device)
      if (std::optional<std::string> text = read(folder / fmt::to_string(rank)))
        members[rank].device = std::stoi(*text);

  std::set<std::pair<int, bool>> heldUp;
  std::erase_if(self.unmatched, [&](const Posted &posted) {
    std::pair lane(posted.transfer.peer, posted.transfer.isSend);
    if (!heldUp.contains(lane) && tryToFinish(posted))
      return true;
    heldUp.insert(lane);
    return false;
  });
  Machine::get().scheduler.runReadyWork();
  return true;
}

} // namespace suffuse::standin

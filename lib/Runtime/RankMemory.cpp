//===- RankMemory.cpp - Where one rank's buffers lie ----------------------===//

#include "lib/Runtime/RankMemory.h"

#include "lib/Runtime/SavedMemory.h"

namespace suffuse::runtime {

RankMemory::RankMemory(const fb::BundleT &bundle, int64_t rank, Device &device,
                       bool fixesAddresses)
    : device(device), program(*bundle.programs[bundle.ranks[rank]->program]),
      inputBases(bundle.inputs.size()), outputBases(bundle.outputs.size()),
      weightBases(bundle.weights.size()),
      savedOffsets(findOffsets(bundle, bundle.saved, rank)),
      stateOffsets(findOffsets(bundle, bundle.state, rank)) {
  Mesh mesh = fromSchema(*bundle.mesh);
  for (const auto &port : bundle.inputs)
    inputs.push_back(Placement::forReading(device, *port, mesh, rank));
  for (const auto &port : bundle.outputs)
    outputs.push_back(Placement::forWriting(device, *port, mesh, rank));
  for (const auto &port : bundle.weights)
    weights.push_back(Placement::forReading(device, *port, mesh, rank));
  if (fixesAddresses)
    for (std::vector<Placement> *ports : {&inputs, &outputs})
      std::ranges::for_each(*ports, &Placement::fixAddress);

  const fb::RankT &stored = *bundle.ranks[rank];
  arenaBytes = program.arena_bytes;
  for (int64_t bytes : program.prepared_bytes)
    prepared.emplace_back(device.getPreparedValues(), bytes);
  seed = device.allocate(sizeof(uint64_t));
  for (const auto &blob : bundle.constants)
    constantBases.push_back(share(std::as_bytes(std::span(blob->bytes))));
  rankData = share(std::as_bytes(std::span(stored.data)));
  static constexpr int64_t hostZero = 0;
  zero = share(std::as_bytes(std::span(&hostZero, 1)));
}

void RankMemory::acquire() {
  for (std::vector<Placement> *ports : {&inputs, &outputs})
    std::ranges::for_each(*ports, &Placement::allocateEarly);
  if (!arena)
    arena = device.allocate(arenaBytes);
  updateAddresses();
}

void RankMemory::release(Release what) {
  arena.reset();
  for (std::vector<Placement> *ports : {&inputs, &outputs})
    std::ranges::for_each(*ports, &Placement::release);
  if (what == Release::Buffers)
    return;
  std::ranges::for_each(weights, what == Release::Device ? &Placement::park
                                                         : &Placement::release);
  std::ranges::for_each(prepared, &PreparedMemory::release);
}

void RankMemory::unparkWeights(WeightStore &store) {
  for (size_t i = 0; i < weights.size(); ++i)
    weightBases[i] = weights[i].unpark(store);
}

const std::byte *RankMemory::share(std::span<const std::byte> bytes) {
  if (device.canAddress(bytes.data(), std::ssize(bytes)))
    return bytes.data();
  std::byte *copy = uploads.emplace_back(device.allocate(bytes.size())).get();
  device.copy(copy, bytes.data(), StridedCopy(bytes.size()));
  return copy;
}

std::span<void *> RankMemory::track(std::vector<const fb::BufferT *> buffers) {
  std::vector<void *> addresses(buffers.size());
  tracked.push_back({std::move(buffers), std::move(addresses)});
  return tracked.back().addresses;
}

const std::byte *RankMemory::getBase(const fb::BufferT &buffer) const {
  switch (buffer.space) {
  case fb::Space::Arena:
    return arena.get();
  case fb::Space::Prepared:
    return prepared[buffer.index].get();
  case fb::Space::Input:
    return inputBases[buffer.index];
  case fb::Space::Output:
    return outputBases[buffer.index];
  case fb::Space::Weight:
    return weightBases[buffer.index];
  case fb::Space::Constant:
    return constantBases[buffer.index];
  case fb::Space::RankData:
    return rankData;
  case fb::Space::Saved:
    return saved ? saved + savedOffsets[buffer.index] : nullptr;
  case fb::Space::State:
    return state ? state + stateOffsets[buffer.index] : nullptr;
  case fb::Space::Seed:
    return seed.get();
  }
  return nullptr;
}

void RankMemory::updateAddresses() {
  bool hasMoved = false;
  for (auto &[buffers, addresses] : tracked) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      const std::byte *base = buffers[i] ? getBase(*buffers[i]) : nullptr;
      // Kernels take every buffer alike, but write only those that they may.
      void *address =
          base ? const_cast<std::byte *>(base) + buffers[i]->offset : nullptr;
      hasMoved |= address != addresses[i];
      addresses[i] = address;
    }
  }
  addressVersion += hasMoved;
}

void RankMemory::placeWeights(WeightReader &reader, WeightStore &store) {
  for (size_t i = 0; i < weights.size(); ++i)
    if (reader.find(i))
      weightBases[i] = weights[i].read(reader, i, store);
  store.dropUnheld();
}

void RankMemory::claimPrepared(const std::vector<bool> &values) {
  for (size_t i = 0; i < prepared.size(); ++i)
    if (values[i])
      prepared[i].claim();
  updateAddresses();
}

void RankMemory::sharePrepared(const std::vector<bool> &values) {
  for (size_t i = 0; i < prepared.size(); ++i)
    if (values[i])
      prepared[i].share();
  updateAddresses();
  // What has stayed in place here may have moved on another rank.
  ++addressVersion;
}

void RankMemory::chooseState(int64_t number, bool resets) {
  // Even an empty block has an address of its own.
  constexpr int64_t word = sizeof(int64_t);
  int64_t words = stateOffsets.back() / word + 1;
  Allocation &block = states[number];
  if (!block)
    block = device.allocate(words * word);
  if (resets)
    device.copy(block.get(), zero,
                StridedCopy(std::array{words}, std::array<int64_t, 1>{0},
                            std::array<int64_t, 1>{1}, word));
  if (std::exchange(state, block.get()) == block.get())
    return;
  // All ranks count this once, whether or not they hold any of it.
  int64_t version = addressVersion;
  updateAddresses();
  addressVersion = version + 1;
}

void RankMemory::placeCall(std::span<const InputTensor> givenInputs,
                           std::span<const OutputTensor> givenOutputs,
                           uint64_t callSeed, const std::byte *callSaved,
                           bool allowsGaps) {
  saved = callSaved;
  isGapped = allowsGaps;
  for (int64_t i : program.gapped_inputs)
    isGapped &=
        inputs[i].isBoxIn(givenInputs[i].bytes.data(), givenInputs[i].holding);
  for (int64_t i : program.gapped_outputs)
    isGapped &= outputs[i].isBoxIn(givenOutputs[i].bytes.data(),
                                   givenOutputs[i].holding);
  for (int64_t i : program.gapped_inputs)
    inputs[i].allowGaps(isGapped);
  for (int64_t i : program.gapped_outputs)
    outputs[i].allowGaps(isGapped);

  for (size_t i = 0; i < inputs.size(); ++i)
    inputBases[i] =
        inputs[i].read(givenInputs[i].bytes.data(), givenInputs[i].holding);
  for (size_t i = 0; i < outputs.size(); ++i)
    outputBases[i] = outputs[i].reserve(givenOutputs[i].bytes.data(),
                                        givenOutputs[i].holding);
  device.copy(seed.get(), reinterpret_cast<const std::byte *>(&callSeed),
              StridedCopy(sizeof callSeed));
  updateAddresses();
}

void RankMemory::deliverOutputs(std::span<const OutputTensor> givenOutputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i].deliver(givenOutputs[i].bytes.data(), givenOutputs[i].holding);
}

} // namespace suffuse::runtime

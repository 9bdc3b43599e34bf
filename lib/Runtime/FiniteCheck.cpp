//===- FiniteCheck.cpp - Finds where a NaN or an infinity first appears ---===//

#include "lib/Runtime/FiniteCheck.h"
#include "lib/Bundle/LibraryCalls.h"

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Support/Fail.h"

#include <cmath>
#include <cstring>

namespace suffuse::runtime {

std::string_view FiniteCheck::describe(Finding finding) {
  if (finding == Finding::NaN)
    return "a NaN";
  return finding == Finding::Infinity ? "an infinity" : "a negative infinity";
}

FiniteCheck::Finding FiniteCheck::scan(const fb::BufferT &buffer) {
  if (!isFloat(buffer.dtype))
    return Finding::None;
  StridedCopy elements(buffer.shape, buffer.strides, buffer.strides,
                       getElementSize(buffer.dtype));
  return scan(buffer, elements);
}

FiniteCheck::Finding FiniteCheck::scan(const fb::BufferT &buffer,
                                       const StridedCopy &elements) {
  constexpr int64_t blockBytes = 1 << 18;
  Finding worst = Finding::None;
  int64_t bytes = elements.getByteCount();
  if (bytes > blockBytes) {
    int64_t size = getElementSize(buffer.dtype);
    int64_t count = std::min(elements.getOuterCount(), bytes / blockBytes + 1);
    for (int64_t i = 0; i < count; ++i)
      worst = std::max(worst, scan(buffer, elements.getPart(i, count, size)));
    return worst;
  }
  std::vector<std::byte> block(bytes);
  device.copy(block.data(), memory.getAddress(buffer), elements.getPacking());
  std::vector<std::byte> wide =
      convertFloats(block, buffer.dtype, fb::DType::F64);
  for (size_t at = 0; at < wide.size(); at += sizeof(double)) {
    double value = 0;
    std::memcpy(&value, &wide[at], sizeof value);
    if (std::isnan(value))
      return Finding::NaN;
    if (std::isinf(value))
      worst = std::max(worst,
                       value > 0 ? Finding::Infinity : Finding::MinusInfinity);
  }
  return worst;
}

FiniteCheck::Finding FiniteCheck::scanPort(fb::Space space, int64_t index,
                                           const fb::PortT &port) {
  fb::BufferT buffer;
  buffer.space = space;
  buffer.index = index;
  buffer.dtype = port.dtype;
  buffer.shape = {getLocalBytes(port, fromSchema(*bundle.mesh), rank) /
                  getElementSize(port.dtype)};
  buffer.strides = {1};
  return scan(buffer);
}

void FiniteCheck::checkInputs() {
  auto checkAll = [&](fb::Space space, const auto &ports,
                      std::string_view role) {
    for (size_t i = 0; i < ports.size(); ++i)
      if (Finding found = scanPort(space, i, *ports[i]);
          found > Finding::MinusInfinity)
        fail("rank {} was given {} in {} '{}'", rank, describe(found), role,
             ports[i]->name);
  };
  checkAll(fb::Space::Input, bundle.inputs, "input");
  checkAll(fb::Space::Weight, bundle.weights, "weight");
}

/// False too for a kernel that reads nothing, and so only writes constants.
bool FiniteCheck::readsOnlyFiniteValues(const fb::LaunchT &launch) {
  int64_t inputs =
      std::ssize(launch.buffers) - bundle.kernels[launch.kernel]->results;
  bool readsAny = false;
  for (int64_t i = 0; i < std::min(inputs, std::ssize(launch.buffers)); ++i) {
    if (scan(*launch.buffers[i]) != Finding::None)
      return false;
    readsAny |= countElements(launch.buffers[i]->shape) > 0;
  }
  return readsAny;
}

void FiniteCheck::check(const fb::InstructionT &instruction,
                        std::string_view step) {
  const fb::ActionUnion &action = instruction.action;
  Finding found = Finding::None;
  std::string maker;
  if (const fb::LaunchT *launch = action.AsLaunch()) {
    const fb::KernelT &kernel = *bundle.kernels[launch->kernel];
    for (int64_t i = 0; i < std::ssize(launch->buffers); ++i)
      if (std::ssize(launch->buffers) - i <= kernel.results)
        found = std::max(found, scan(*launch->buffers[i]));
    maker = fmt::format("kernel '{}'", kernel.symbol);
  } else if (const fb::LibraryCallT *call = action.AsLibraryCall()) {
    for (const auto &output : call->outputs)
      found = std::max(found, scan(*output));
    maker = visitCall(*call, [](const auto &view) { return view.noun; });
  }
  if (found == Finding::None)
    return;

  std::string message = fmt::format(
      "rank {} made {} in {} ({}{}{})", rank, describe(found), maker, step,
      step.empty() ? "" : ", ",
      instruction.location.empty() ? "unknown location" : instruction.location);
  bool isOverflow =
      found == Finding::Infinity &&
      (!action.AsLaunch() || readsOnlyFiniteValues(*action.AsLaunch()));
  if (found == Finding::NaN || isOverflow)
    fail("{}{}{}", message, firstInfinity.empty() ? "" : "; before that, ",
         firstInfinity);
  if (firstInfinity.empty())
    firstInfinity = message;
}

void FiniteCheck::checkOutputs() {
  for (size_t i = 0; i < bundle.outputs.size(); ++i) {
    const fb::PortT &port = *bundle.outputs[i];
    if (Finding found = scanPort(fb::Space::Output, i, port);
        found != Finding::None)
      fail("rank {} has {} in output '{}'{}{}", rank, describe(found),
           port.name, firstInfinity.empty() ? "" : "; before that, ",
           firstInfinity);
  }
}

} // namespace suffuse::runtime

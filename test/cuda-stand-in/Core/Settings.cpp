//===- Settings.cpp - What the environment asks of the stand-in -----------===//

#include "test/cuda-stand-in/Core/Settings.h"
#include "test/cuda-stand-in/Core/Fault.h"

#include <charconv>
#include <cstdlib>
#include <sstream>

namespace suffuse::standin {
namespace {

std::string getVariable(std::string_view suffix) {
  const char *value =
      std::getenv(fmt::format("SUFFUSE_STAND_IN_{}", suffix).c_str());
  return value ? value : "";
}

int64_t parseNumber(const std::string &text, std::string_view suffix) {
  int64_t value = 0;
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  require(error == std::errc() && stop == end && value >= 0,
          "SUFFUSE_STAND_IN_{}: '{}' is not a whole number", suffix, text);
  return value;
}

int64_t getNumber(std::string_view suffix, int64_t fallback) {
  std::string text = getVariable(suffix);
  return text.empty() ? fallback : parseNumber(text, suffix);
}

/// Reads FUNCTION[:N][@DEVICE].
PlannedFailure parseFailure(std::string text) {
  PlannedFailure failure;
  if (size_t at = text.find('@'); at != std::string::npos) {
    failure.device = parseNumber(text.substr(at + 1), "FAIL");
    text.resize(at);
  }
  if (size_t colon = text.find(':'); colon != std::string::npos) {
    failure.callsLeft = parseNumber(text.substr(colon + 1), "FAIL");
    text.resize(colon);
  }
  require(failure.callsLeft > 0, "SUFFUSE_STAND_IN_FAIL: calls count from 1");
  failure.function = dropVersionSuffix(text);
  return failure;
}

} // namespace

Settings Settings::fromEnvironment() {
  Settings settings;
  settings.deviceCount = getNumber("DEVICES", settings.deviceCount);
  settings.bytesPerDevice = getNumber("MEMORY", settings.bytesPerDevice);
  settings.architecture = getNumber("ARCH", settings.architecture);
  settings.cudnnVersion = getNumber("CUDNN", settings.cudnnVersion);
  settings.patience =
      std::chrono::seconds(getNumber("PATIENCE", settings.patience.count()));
  settings.countersPath = getVariable("COUNTERS");
  std::istringstream failures(getVariable("FAIL"));
  for (std::string item; std::getline(failures, item, ',');)
    settings.failures.push_back(parseFailure(item));
  return settings;
}

uint32_t Settings::getSharedMemoryLimit() const {
  if (architecture == 90 || architecture == 100)
    return 227 * 1024;
  return (architecture == 80 ? 163 : 99) * 1024;
}

std::string_view dropVersionSuffix(std::string_view function) {
  return function.substr(0, function.rfind("_v"));
}

} // namespace suffuse::standin

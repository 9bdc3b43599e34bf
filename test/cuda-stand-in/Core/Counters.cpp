//===- Counters.cpp - The work that the devices have done -----------------===//

#include "test/cuda-stand-in/Core/Counters.h"
#include "test/cuda-stand-in/Core/Fault.h"

#include <nlohmann/json.hpp>

#include <fstream>

namespace suffuse::standin {

void Counters::writeJson(const std::string &path) const {
  nlohmann::json root = {{"kernels", nlohmann::json::object()},
                         {"graph_launches", graphLaunches},
                         {"library_calls", libraryCalls}};
  for (const auto &[name, kernel] : kernels)
    root["kernels"][name] = {
        {"launches", kernel.launches},
        {"thread_instructions", kernel.threadInstructions},
        {"bytes_loaded", kernel.loads.bytes},
        {"bytes_stored", kernel.stores.bytes},
        {"distinct_bytes_loaded", kernel.loads.distinctBytes},
        {"distinct_bytes_stored", kernel.stores.distinctBytes},
        {"load_requests", kernel.loads.requests},
        {"store_requests", kernel.stores.requests},
        {"sectors_loaded", kernel.loads.sectors},
        {"sectors_stored", kernel.stores.sectors}};
  std::ofstream file(path);
  file << root.dump(2) << '\n' << std::flush;
  require(file.good(), "cannot write the counters to {}", path);
}

} // namespace suffuse::standin

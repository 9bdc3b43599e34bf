//===- CCompiler.cpp - The compiler's part of the C API -------------------===//

#include "lib/Api/Boundary.h"

using namespace suffuse;
using namespace suffuse::api;

struct SuffuseBundle : CompileResult {};

static CompileOptions convert(const SuffuseCompileOptions &given) {
  CompileOptions options{.strict = given.strict,
                         .autoLayout = given.autoLayout,
                         .unfused = given.unfused,
                         .exact = given.exact};
  if (given.sourceName)
    options.sourceName = given.sourceName;
  if (given.mesh)
    options.mesh = given.mesh;
  if (given.target)
    options.target = given.target;
  if (given.precision)
    options.precision = given.precision;
  if (given.quantize)
    options.quantize = given.quantize;
  if (given.memoryLimit != 0)
    options.memoryLimit = given.memoryLimit;
  for (const SuffuseLink &link : getSpan(given.links, given.linkCount, "links"))
    options.links.push_back(
        {require(link.axis, "a link's axis"), link.latency, link.bandwidth});
  return options;
}

SuffuseError *suffuseCompile(const char *source, size_t length,
                             const SuffuseCompileOptions *options,
                             SuffuseBundle **bundle) {
  return guard([&] {
    *require(bundle, "bundle") = nullptr;
    *bundle = new SuffuseBundle{compile({require(source, "source"), length},
                                        convert(readOptions(options)))};
  });
}

const uint8_t *suffuseBundleGetBytes(const SuffuseBundle *bundle,
                                     size_t *size) {
  *size = bundle->bundle.size();
  return bundle->bundle.data();
}

const char *suffuseBundleGetReport(const SuffuseBundle *bundle) {
  return bundle->report.c_str();
}

const char *suffuseBundleGetExplanation(const SuffuseBundle *bundle) {
  return bundle->explanation.c_str();
}

void suffuseBundleDestroy(SuffuseBundle *bundle) { delete bundle; }

/*===- c_api.h - The compiler and the runtime, for C and other languages
---===//
//
// This mirrors Compiler.h and Runtime.h, for ranks in one process. A function
// that can fail returns an error, which the caller destroys, or NULL. Strings
// are UTF-8. What a getter returns lives as long as its object, and destroying
// NULL does nothing.
//
// Zero every struct of options and set its `size` to its sizeof. Later releases
// only append fields, and 0 always asks for the default.
//
//===----------------------------------------------------------------------===*/

#ifndef SUFFUSE_C_API_H
#define SUFFUSE_C_API_H

/* This is C. */
/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size)
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct SuffuseError SuffuseError;

typedef struct {
  /* A note belongs to the error before it. */
  bool isNote;
  /* Empty, with a line and a column of 0, if the place is unknown. */
  const char *file;
  int64_t line, column;
  const char *message;
} SuffuseDiagnostic;

const char *suffuseErrorGetMessage(const SuffuseError *error);
/* Only a failure to compile has any. */
const SuffuseDiagnostic *suffuseErrorGetDiagnostics(const SuffuseError *error,
                                                    size_t *count);
void suffuseErrorDestroy(SuffuseError *error);

/*===----------------------------------------------------------------------===//
// The compiler, in Suffuse::Compiler
//===----------------------------------------------------------------------===*/

typedef struct SuffuseBundle SuffuseBundle;

typedef struct {
  const char *axis;
  double latency, bandwidth;
} SuffuseLink;

typedef struct {
  size_t size;
  const char *sourceName, *mesh, *target;
  bool strict, autoLayout, unfused;
  int64_t memoryLimit;
  const SuffuseLink *links;
  size_t linkCount;
  const char *precision;
  bool exact;
  const char *quantize;
} SuffuseCompileOptions;

/* `options` may be NULL. */
SuffuseError *suffuseCompile(const char *source, size_t length,
                             const SuffuseCompileOptions *options,
                             SuffuseBundle **bundle);
const uint8_t *suffuseBundleGetBytes(const SuffuseBundle *bundle, size_t *size);
const char *suffuseBundleGetReport(const SuffuseBundle *bundle);
const char *suffuseBundleGetExplanation(const SuffuseBundle *bundle);
void suffuseBundleDestroy(SuffuseBundle *bundle);

/*===----------------------------------------------------------------------===//
// The runtime, in Suffuse::Runtime
//===----------------------------------------------------------------------===*/

typedef struct SuffuseProgram SuffuseProgram;

typedef enum {
  SuffuseF32,
  SuffuseBF16,
  SuffuseF16,
  SuffuseF64,
  SuffuseI32,
  SuffuseI64,
  SuffuseBool,
  SuffuseI8,
  SuffuseF8E4M3,
  SuffuseF8E5M2
} SuffuseDType;

typedef enum { SuffuseInputs, SuffuseOutputs, SuffuseWeights } SuffuseRole;

typedef struct {
  const char *name;
  SuffuseDType dtype;
  const int64_t *shape;
  size_t rank, bytes;
} SuffusePort;

/* The caller's memory for a whole row-major tensor. */
typedef struct {
  void *data;
  size_t bytes;
  /* If so, the driver's number for the GPU, and the stream to wait for. */
  bool isOnGpu;
  int64_t device;
  void *stream;
} SuffuseTensor;

typedef struct {
  size_t size;
  int64_t threads;
  const int64_t *devices;
  size_t deviceCount;
} SuffuseLoadOptions;

typedef struct {
  size_t size;
  uint64_t seed;
  int64_t steps;
  double timeoutSeconds;
  /* Returning false cancels the call. */
  bool (*progress)(void *context, int64_t stepsDone, int64_t steps);
  void *context;
} SuffuseCallOptions;

/* A bundle holds native code: load only what you would trust as an executable.
 * `options` may be NULL. */
SuffuseError *suffuseProgramFromBytes(const uint8_t *bytes, size_t size,
                                      const SuffuseLoadOptions *options,
                                      SuffuseProgram **program);
SuffuseError *suffuseProgramFromFile(const char *path,
                                     const SuffuseLoadOptions *options,
                                     SuffuseProgram **program);
const SuffusePort *suffuseProgramGetPorts(const SuffuseProgram *program,
                                          SuffuseRole role, size_t *count);
SuffuseError *suffuseProgramLoadWeights(SuffuseProgram *program,
                                        const char *path);
/* One tensor in host memory for each weight, in order. They must stay alive and
 * unchanged until others replace them. */
SuffuseError *suffuseProgramSetWeights(SuffuseProgram *program,
                                       const SuffuseTensor *weights,
                                       size_t count);
/* Inputs are only read. `options` may be NULL. */
SuffuseError *suffuseProgramRun(SuffuseProgram *program,
                                const SuffuseTensor *inputs, size_t inputCount,
                                const SuffuseTensor *outputs,
                                size_t outputCount,
                                const SuffuseCallOptions *options);
void suffuseProgramDestroy(SuffuseProgram *program);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif /* SUFFUSE_C_API_H */

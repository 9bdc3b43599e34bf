//===- Paths.h - Where the files that tests read are ----------------------===//
//
// Only Paths.cpp is compiled with these, so that ccache serves the tests
// themselves to every checkout.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_TEST_PATHS_H
#define SUFFUSE_TEST_PATHS_H

namespace suffuse::paths {

/// The kernels of the runtime's tests: two host libraries, and PTX.
extern const char *const doublingKernels, *const triplingKernels,
                                              *const ptxKernels;
/// The folder of the CUDA stand-in's libraries, and the PTX of its own tests.
extern const char *const standIn, *const standInKernels;

} // namespace suffuse::paths

#endif // SUFFUSE_TEST_PATHS_H

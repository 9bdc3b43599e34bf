//===- Paths.cpp - Where the files that tests read are --------------------===//

#include "test/Paths.h"

namespace suffuse::paths {

const char *const doublingKernels = DOUBLING_KERNELS;
const char *const triplingKernels = TRIPLING_KERNELS;
const char *const ptxKernels = PTX_KERNELS;
const char *const standIn = STAND_IN;
const char *const standInKernels = STAND_IN_KERNELS;

} // namespace suffuse::paths

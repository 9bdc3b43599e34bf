//===- CpuTarget.h - Puts ranks on cores and picks their transport --------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_CPUTARGET_H
#define SUFFUSE_LIB_RUNTIME_CPU_CPUTARGET_H

#include "lib/Runtime/Target.h"

namespace suffuse::runtime {

std::unique_ptr<Target> openCpuTarget(const RankShare &ranks);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_CPUTARGET_H

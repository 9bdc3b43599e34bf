//===- RandomProgram.h - Small programs with pinned layouts ---------------===//

#ifndef SUFFUSE_TEST_UNIT_INFER_RANDOMPROGRAM_H
#define SUFFUSE_TEST_UNIT_INFER_RANDOMPROGRAM_H

#include <string>

namespace suffuse {

/// A mesh of one or two axes and a function of three to five ops, as IR.
std::string writeRandomProgram(unsigned seed);

} // namespace suffuse

#endif // SUFFUSE_TEST_UNIT_INFER_RANDOMPROGRAM_H

//===- Lexer.h - PTX text as tokens ---------------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_LEXER_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_LEXER_H

#include "test/cuda-stand-in/Core/Fault.h"

#include <string_view>

namespace suffuse::standin {

/// A token is a word (a name, number, directive or whole mnemonic), a string or
/// one punctuation mark. At the end it is empty.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { advance(); }

  std::string_view peek() const { return token; }
  /// The line of the token that was taken last.
  unsigned getLine() const { return takenLine; }

  std::string_view take();
  bool takeIf(std::string_view expected);
  void expect(std::string_view expected);
  /// An integer with an optional sign, or the bits of a 0f or 0d literal.
  uint64_t takeNumber();
  bool isAtNumber() const;
  void skipRestOfLine();

private:
  void skipSpaceAndComments();
  void advance();

  std::string_view rest, token;
  unsigned line = 1;
  unsigned takenLine = 1;
};

template <typename... Args>
[[noreturn]] void rejectPtx(fmt::format_string<Args...> format,
                            Args &&...args) {
  fail(CUDA_ERROR_INVALID_PTX, format, std::forward<Args>(args)...);
}

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_LEXER_H

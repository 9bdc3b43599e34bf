//===- Lexer.cpp - PTX text as tokens -------------------------------------===//

#include "test/cuda-stand-in/Ptx/Lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace suffuse::standin {
namespace {

bool isNameCharacter(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '$' || c == '%';
}

size_t measureToken(std::string_view text) {
  if (text.empty())
    return 0;
  if (text[0] == '"')
    return std::min(text.find('"', 1), text.size() - 1) + 1;
  // A dot continues a mnemonic, but `.reg.b32` is two directives.
  bool isDirective = text[0] == '.';
  if (!isDirective && !isNameCharacter(text[0]))
    return 1;
  size_t size = 1;
  while (size < text.size()) {
    if (text.substr(size, 2) == "::")
      size += 2;
    else if (isNameCharacter(text[size]) || (text[size] == '.' && !isDirective))
      ++size;
    else
      break;
  }
  return size;
}

} // namespace

void Lexer::skipSpaceAndComments() {
  while (!rest.empty()) {
    size_t size = 1;
    if (rest.starts_with("//"))
      size = std::min(rest.find('\n'), rest.size());
    else if (rest.starts_with("/*"))
      size = std::min(rest.find("*/"), rest.size() - 2) + 2;
    else if (!std::isspace(static_cast<unsigned char>(rest[0])))
      return;
    line += std::ranges::count(rest.substr(0, size), '\n');
    rest.remove_prefix(size);
  }
}

void Lexer::advance() {
  takenLine = line;
  skipSpaceAndComments();
  token = rest.substr(0, measureToken(rest));
  rest.remove_prefix(token.size());
}

std::string_view Lexer::take() {
  if (token.empty())
    rejectPtx("the text ends too early");
  std::string_view taken = token;
  advance();
  return taken;
}

bool Lexer::takeIf(std::string_view expected) {
  if (token != expected)
    return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (std::string_view found = take(); found != expected)
    rejectPtx("expected '{}', found '{}'", expected, found);
}

bool Lexer::isAtNumber() const {
  return token == "-" ||
         (!token.empty() && std::isdigit(static_cast<unsigned char>(token[0])));
}

uint64_t Lexer::takeNumber() {
  bool isNegative = takeIf("-");
  std::string_view text = take();
  std::string_view digits = text;
  if (digits.ends_with('U'))
    digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  for (std::string_view prefix : {"0x", "0X", "0f", "0F", "0d", "0D"}) {
    if (text.starts_with(prefix)) {
      base = 16;
      digits.remove_prefix(2);
    }
  }
  uint64_t value = 0;
  auto [stop, error] =
      std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || stop != digits.end())
    rejectPtx("expected a number, found '{}'", text);
  return isNegative ? -value : value;
}

void Lexer::skipRestOfLine() {
  while (!token.empty() && line == takenLine)
    advance();
}

} // namespace suffuse::standin

//===- Source.cpp - IR text, parsed, and the diagnostics about it ---------===//

#include "lib/Compiler/Source.h"
#include "lib/Compiler/Pipeline.h"
#include "lib/Expand/Expand.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace suffuse;

/// An argument with no `graph.name` is called what the text calls it.
static void nameArguments(ModuleOp module, const AsmParserState &parsed) {
  module.walk([&](func::FuncOp function) {
    const AsmParserState::BlockDefinition *body =
        function.empty() ? nullptr : parsed.getBlockDef(&function.front());
    if (!body)
      return;
    for (auto [index, argument] : llvm::enumerate(body->arguments)) {
      const char *start = argument.loc.Start.getPointer() + 1;
      StringRef name(start, argument.loc.End.getPointer() - start);
      if (!function.getArgAttr(index, graph::nameAttrName))
        function.setArgAttr(index, graph::nameAttrName,
                            StringAttr::get(module.getContext(), name));
    }
  });
}

namespace {
struct Excess {
  size_t offset;
  StringRef message;
};
} // namespace

/// The parser recurses for each bracket, and makes room for `n` values when it
/// reads `%x#n`. It would run out of stack, or of memory.
static std::optional<Excess> findExcess(StringRef text) {
  constexpr int64_t maxNesting = 256;
  constexpr size_t maxResultDigits = 6;
  int64_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("//")) {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i)
        i += text[i] == '\\';
    } else if (text.substr(i).starts_with("->")) {
      ++i;
    } else if (text[i] == '#') {
      if (text.substr(i + 1).take_while(llvm::isDigit).size() > maxResultDigits)
        return Excess{i, "a result's number has at most 6 digits"};
    } else if (StringRef("([{<").contains(text[i])) {
      if (++depth > maxNesting)
        return Excess{i, "the program nests brackets more than 256 deep"};
    } else if (StringRef(")]}>").contains(text[i]) && depth > 0) {
      --depth;
    }
  }
  return std::nullopt;
}

static OwningOpRef<ModuleOp> parse(const llvm::SourceMgr &sources,
                                   MLIRContext &context, StringRef name) {
  Location start = FileLineColLoc::get(&context, name, 1, 1);
  StringRef text = sources.getMemoryBuffer(1)->getBuffer();
  if (text.contains('\0')) {
    emitError(UnknownLoc::get(&context)) << name << " is not IR text in UTF-8";
    return nullptr;
  }
  if (std::optional<Excess> excess = findExcess(text)) {
    auto [line, column] = sources.getLineAndColumn(
        SMLoc::getFromPointer(text.data() + excess->offset));
    emitError(FileLineColLoc::get(&context, name, line, column))
        << excess->message;
    return nullptr;
  }
  Block block;
  AsmParserState parsed;
  ParserConfig config(&context, /*verifyAfterParse=*/false);
  if (failed(parseAsmSourceFile(sources, &block, config, &parsed)))
    return nullptr;
  auto module =
      mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
          &block, &context, start);
  if (!module || failed(checkElementCounts(*module)) || failed(verify(*module)))
    return nullptr;
  nameArguments(*module, parsed);
  return module;
}

static suffuse::Diagnostic toValue(const mlir::Diagnostic &diagnostic) {
  suffuse::Diagnostic value{.isNote = diagnostic.getSeverity() ==
                                      DiagnosticSeverity::Note,
                            .message = diagnostic.str()};
  if (auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>()) {
    value.file = place.getFilename().str();
    value.line = place.getLine();
    value.column = place.getColumn();
  }
  return value;
}

std::unique_ptr<llvm::MemoryBuffer> suffuse::copyText(StringRef text,
                                                      StringRef name) {
  text.consume_front("\xEF\xBB\xBF");
  return llvm::MemoryBuffer::getMemBufferCopy(text, name);
}

Source::Source(StringRef text, StringRef name)
    : context(MLIRContext::Threading::DISABLED), stream(messages),
      handler(files, &context, stream) {
  // Failing passes each on to the handler that writes the text.
  context.getDiagEngine().registerHandler([this](mlir::Diagnostic &diagnostic) {
    diagnostics.push_back(toValue(diagnostic));
    for (const mlir::Diagnostic &note : diagnostic.getNotes())
      diagnostics.push_back(toValue(note));
    return failure();
  });
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  files.AddNewSourceBuffer(copyText(text, name), SMLoc());
  module = parse(files, context, name);
  check(success(static_cast<bool>(module)));
}

void Source::check(LogicalResult result) const {
  if (succeeded(result))
    return;
  StringRef text = StringRef(messages).rtrim();
  text.consume_front("<unknown>:0: ");
  throw CompileError(text.str(), diagnostics);
}

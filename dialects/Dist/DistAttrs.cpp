//===- DistAttrs.cpp - Syntax and constraints of meshes and layouts -------===//

#include "dialects/Dist/Dist.h"

#include "mlir/IR/DialectImplementation.h"

#include <fmt/format.h>

#include <set>

using namespace suffuse;
using namespace suffuse::dist;
using Delimiter = AsmParser::Delimiter;

static constexpr int64_t maxRanks = 65536;

static ParseResult parseAxis(AsmParser &parser,
                             SmallVectorImpl<StringAttr> &axes) {
  std::string name;
  if (parser.parseString(&name))
    return failure();
  axes.push_back(parser.getBuilder().getStringAttr(name));
  return success();
}

static ParseResult parseAxisSet(AsmParser &parser,
                                SmallVectorImpl<StringAttr> &axes) {
  return parser.parseCommaSeparatedList(
      Delimiter::Braces, [&] { return parseAxis(parser, axes); });
}

Attribute MeshAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<StringAttr> names;
  Dims sizes, ranks;
  auto parseSizedAxis = [&] {
    return failure(parseAxis(parser, names) || parser.parseEqual() ||
                   parser.parseInteger(sizes.emplace_back()));
  };
  auto parseRank = [&] { return parser.parseInteger(ranks.emplace_back()); };
  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(Delimiter::Square, parseSizedAxis))
    return {};
  if (succeeded(parser.parseOptionalComma()) &&
      (parser.parseKeyword("ranks") || parser.parseEqual() ||
       parser.parseCommaSeparatedList(Delimiter::Square, parseRank)))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<MeshAttr>(loc, parser.getContext(), ArrayRef(names),
                                     ArrayRef(sizes), ArrayRef(ranks));
}

void MeshAttr::print(AsmPrinter &printer) const {
  printer << "<[";
  llvm::interleaveComma(
      llvm::zip(getNames(), getSizes()), printer, [&](auto axis) {
        printer << std::get<0>(axis) << " = " << std::get<1>(axis);
      });
  printer << "]";
  if (!getRanks().empty())
    printer << ", ranks = [" << getRanks() << "]";
  printer << ">";
}

LogicalResult MeshAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               ArrayRef<StringAttr> names,
                               ArrayRef<int64_t> sizes,
                               ArrayRef<int64_t> ranks) {
  int64_t count = 1;
  for (auto [name, size] : llvm::zip(names, sizes)) {
    if (llvm::count(names, name) > 1)
      return emitError() << "mesh axis " << name << " is declared twice";
    if (size < 1)
      return emitError() << "mesh axis " << name << " has size " << size
                         << ", but needs at least 1";
    if (size > maxRanks / count)
      return emitError() << "a mesh has at most " << maxRanks << " ranks";
    count *= size;
  }
  if (!ranks.empty() && std::ssize(ranks) != count)
    return emitError() << "the mesh has " << count << " positions, but lists "
                       << ranks.size() << " ranks";
  std::set<int64_t> seen;
  for (int64_t rank : ranks) {
    if (rank < 0)
      return emitError() << "rank " << rank << " is negative";
    if (!seen.insert(rank).second)
      return emitError()
             << "rank " << rank
             << " is listed twice; give each position a rank of its own";
  }
  return success();
}

Attribute SplitAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<StringAttr> axes;
  SmallVector<DenseI64ArrayAttr> shards;
  auto parseShard = [&]() -> ParseResult {
    Dims bounds;
    if (parser.parseCommaSeparatedList(Delimiter::Square, [&] {
          return failure(parser.parseInteger(bounds.emplace_back()) ||
                         parser.parseColon() ||
                         parser.parseInteger(bounds.emplace_back()));
        }))
      return failure();
    shards.push_back(parser.getBuilder().getDenseI64ArrayAttr(bounds));
    return success();
  };
  if (parser.parseLBrace())
    return {};
  if (failed(parser.parseOptionalRBrace()) &&
      (parser.parseCommaSeparatedList(
           [&] { return parseAxis(parser, axes); }) ||
       (succeeded(parser.parseOptionalColon()) &&
        parser.parseCommaSeparatedList(parseShard)) ||
       parser.parseRBrace()))
    return {};
  return parser.getChecked<SplitAttr>(loc, parser.getContext(), ArrayRef(axes),
                                      ArrayRef(shards));
}

void SplitAttr::print(AsmPrinter &printer) const {
  printer << "{" << getAxes() << (getShards().empty() ? "" : ": ");
  llvm::interleaveComma(getShards(), printer, [&](DenseI64ArrayAttr bounds) {
    printer << "[";
    for (int64_t i = 0; i < bounds.size(); i += 2)
      printer << fmt::format("{}{}:{}", i ? ", " : "", bounds[i],
                             bounds[i + 1]);
    printer << "]";
  });
  printer << "}";
}

LogicalResult SplitAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                ArrayRef<StringAttr>,
                                ArrayRef<DenseI64ArrayAttr> shards) {
  for (auto [index, shard] : llvm::enumerate(shards)) {
    ArrayRef<int64_t> bounds = shard;
    if ((!bounds.empty() && bounds.front() < 0) ||
        llvm::adjacent_find(bounds, std::greater_equal()) != bounds.end())
      return emitError() << "the intervals of shard " << index
                         << " must ascend from 0, and neither touch nor be "
                            "empty";
  }
  return success();
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  FlatSymbolRefAttr mesh;
  SmallVector<SplitAttr> dims;
  SmallVector<StringAttr> partialAxes, rootAxes;
  FailureOr<graph::Reduction> reduction = graph::Reduction::Sum;
  int64_t rootPosition = 0;
  auto parseSplit = [&] {
    dims.push_back(cast_or_null<SplitAttr>(SplitAttr::parse(parser, {})));
    return failure(!dims.back());
  };
  if (parser.parseLess() || parser.parseAttribute(mesh) ||
      parser.parseComma() ||
      parser.parseCommaSeparatedList(Delimiter::Square, parseSplit))
    return {};
  while (succeeded(parser.parseOptionalComma())) {
    if (succeeded(parser.parseOptionalKeyword("partial"))) {
      if (parser.parseEqual())
        return {};
      reduction = FieldParser<graph::Reduction>::parse(parser);
      if (failed(reduction) || parseAxisSet(parser, partialAxes))
        return {};
    } else if (parser.parseKeyword("root", " or 'partial'") ||
               parser.parseEqual() || parseAxisSet(parser, rootAxes) ||
               (succeeded(parser.parseOptionalKeyword("at")) &&
                parser.parseInteger(rootPosition))) {
      return {};
    }
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<LayoutAttr>(
      loc, parser.getContext(), mesh, ArrayRef(dims), ArrayRef(partialAxes),
      partialAxes.empty() ? graph::Reduction::Sum : *reduction,
      ArrayRef(rootAxes), rootPosition);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << "<" << getMesh() << ", [";
  llvm::interleaveComma(getDims(), printer,
                        [&](SplitAttr split) { split.print(printer); });
  printer << "]";
  if (!getPartialAxes().empty())
    printer << ", partial = " << stringifyEnum(getReduction()) << " {"
            << getPartialAxes() << "}";
  if (!getRootAxes().empty())
    printer << ", root = {" << getRootAxes() << "}";
  if (getRootPosition() != 0)
    printer << " at " << getRootPosition();
  printer << ">";
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 FlatSymbolRefAttr, ArrayRef<SplitAttr> dims,
                                 ArrayRef<StringAttr> partialAxes,
                                 graph::Reduction reduction,
                                 ArrayRef<StringAttr> rootAxes, int64_t) {
  if (reduction == graph::Reduction::Mean)
    return emitError() << "a mean cannot be partial: shards may be uneven";
  SmallVector<std::pair<std::string, ArrayRef<StringAttr>>> uses;
  for (auto [dim, split] : llvm::enumerate(dims))
    uses.push_back({fmt::format("dimension {}", dim), split.getAxes()});
  uses.append({{"'partial'", partialAxes}, {"'root'", rootAxes}});

  DenseMap<StringAttr, StringRef> firstUses;
  for (auto &[use, axes] : uses)
    for (StringAttr axis : axes)
      if (auto [first, isNew] = firstUses.try_emplace(axis, use); !isNew)
        return emitError() << "mesh axis " << axis << " is used by both "
                           << first->second << " and " << use
                           << "; give each an axis of its own";
  return success();
}

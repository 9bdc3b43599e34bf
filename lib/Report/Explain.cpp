//===- Explain.cpp - A bundle's plan, for a person to read ----------------===//

#include "lib/Report/Report.h"

#include "lib/Bundle/Schema.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

namespace suffuse {

static constexpr int64_t maxCollectives = 20, maxRows = 8, maxColumns = 5;
static constexpr int64_t maxListed = 4;
/// Stands for what an abbreviated list leaves out.
static constexpr int64_t gap = -1;

using Row = std::vector<std::string>;

/// A name may hold anything, such as a terminal's control sequences.
static std::string escape(std::string_view text) {
  std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

static std::string groupDigits(int64_t number) {
  std::string text = std::to_string(number);
  for (int64_t place = std::ssize(text) - 3; place > 0; place -= 3)
    text.insert(place, 1, ',');
  return text;
}

static int64_t countCharacters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char c) { return (c & 0xC0) != 0x80; });
}

/// The first `numeric` columns are aligned to the right.
static std::string formatTable(const std::vector<Row> &rows,
                               size_t numeric = 0) {
  std::vector<int64_t> widths(rows.front().size());
  for (const Row &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], countCharacters(row[column]));
  std::string text;
  for (const Row &row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      std::string pad(widths[column] - countCharacters(row[column]), ' ');
      text += "  " + (column < numeric ? pad + row[column] : row[column] + pad);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

/// The indices below `count`, or the first few, a gap and the last.
static std::vector<int64_t> abbreviate(int64_t count, int64_t most) {
  std::vector<int64_t> shown(count <= most ? count : most - 2);
  std::iota(shown.begin(), shown.end(), 0);
  if (count > most)
    shown.insert(shown.end(), {gap, count - 1});
  return shown;
}

static std::string formatList(const auto &items, auto format) {
  Row words;
  for (int64_t i : abbreviate(std::ssize(items), maxListed))
    words.push_back(i == gap ? "..." : format(items.begin()[i]));
  return fmt::format("{}", fmt::join(words, ","));
}

static std::string nameAxes(const Mesh &mesh, std::span<const int64_t> axes) {
  Row names;
  for (int64_t axis : axes)
    names.push_back(escape(mesh.getNames()[axis]));
  return fmt::format("{}", fmt::join(names, ","));
}

/// Puts "*" for each number in a path, which leaves what the blocks of a stack
/// have in common.
static std::string hideIndices(std::string_view path) {
  Row parts;
  for (auto range : std::views::split(path, '.')) {
    std::string part(range.begin(), range.end());
    bool isIndex = part.find_first_not_of("0123456789") == std::string::npos;
    parts.push_back(isIndex ? "*" : part);
  }
  return fmt::format("{}", fmt::join(parts, "."));
}

static std::string explainCollectives(const Mesh &mesh, const CallCost &cost) {
  if (cost.collectives.empty())
    return "No collectives: the ranks send nothing.\n";

  struct Group {
    Row words;
    int64_t order = 0, bytes = 0, count = 0;
  };
  std::vector<Group> groups;
  std::map<Row, size_t> known;
  int64_t count = 0;
  for (const CollectiveCost &each : cost.collectives) {
    const fb::ExchangeT &exchange = *each.exchange;
    Row words = {std::string(getName(exchange.kind)),
                 nameAxes(mesh, exchange.axes), escape(exchange.reason),
                 escape(exchange.location),
                 escape(hideIndices(exchange.module_path))};
    auto [place, isNew] = known.try_emplace(words, groups.size());
    if (isNew)
      groups.push_back({words, std::ssize(groups)});
    if (std::string module = escape(exchange.module_path); isNew)
      groups.back().words.back() = module;
    else if (groups[place->second].words.back() != module)
      groups[place->second].words = words;
    addProduct(groups[place->second].bytes, each.bytes, each.count);
    groups[place->second].count += each.count;
    count += each.count;
  }
  std::ranges::sort(groups, {}, [](const Group &group) {
    return std::pair(-group.bytes, group.order);
  });

  std::vector<Row> rows = {
      {"bytes", "count", "kind", "axes", "reason", "source", ""}};
  Group rest{{"others"}};
  for (const Group &group : groups) {
    if (std::ssize(rows) > maxCollectives) {
      addProduct(rest.bytes, group.bytes, 1);
      rest.count += group.count;
      continue;
    }
    Row &row = rows.emplace_back(
        Row{groupDigits(group.bytes), groupDigits(group.count)});
    row.insert(row.end(), group.words.begin(), group.words.end());
    if (!row.back().empty())
      rows.front().back() = "module";
  }
  if (std::ssize(groups) > maxCollectives)
    rows.push_back(
        {groupDigits(rest.bytes), groupDigits(rest.count), "others"});
  return fmt::format("{} collective{} in one call, of which the busiest rank "
                     "sends {} bytes. All ranks together send:\n{}",
                     groupDigits(count), count == 1 ? "" : "s",
                     groupDigits(std::ranges::max(cost.bytesSent)),
                     formatTable(rows, 2));
}

static std::string formatShard(const Shard &shard) {
  if (shard.empty())
    return "none";
  return formatList(shard, [](Interval interval) {
    return fmt::format("{}:{}", interval.begin, interval.end);
  });
}

static std::string formatRanks(const std::vector<int64_t> &ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") +
         formatList(ranks, [](int64_t rank) { return std::to_string(rank); });
}

namespace {
/// Which rank holds which part of one tensor.
class Picture {
public:
  Picture(const Mesh &mesh, const Sharding &sharding)
      : mesh(mesh), sharding(sharding) {
    for (size_t dim = 0; dim < sharding.dims.size(); ++dim)
      if (sharding.dims[dim].shards.size() > 1)
        split.push_back(dim);
    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank)
      if (sharding.isAtRoot(mesh, rank))
        holders.push_back(rank);
  }

  std::string getCaption() const {
    Row clauses;
    std::vector<int64_t> roots, replicas;
    for (int64_t axis = 0; axis < std::ssize(mesh.getSizes()); ++axis)
      if (mesh.getSizes()[axis] > 1)
        (std::ranges::count(sharding.rootAxes, axis) ? roots : replicas)
            .push_back(axis);
    for (size_t dim = 0; dim < sharding.dims.size(); ++dim) {
      const auto &[axes, shards] = sharding.dims[dim];
      if (shards.size() > 1)
        clauses.push_back(
            fmt::format("dimension {} over {}", dim, nameAxes(mesh, axes)));
      else if (sizeOf(shards[0]) < sharding.shape[dim])
        clauses.push_back(fmt::format("only {} of dimension {}",
                                      formatShard(shards[0]), dim));
      for (int64_t axis : axes)
        std::erase(replicas, axis);
    }
    if (!roots.empty())
      clauses.push_back(
          fmt::format("on {} of {} ({})",
                      sharding.rootPosition == 0 ? "the root" : "one position",
                      nameAxes(mesh, roots), formatRanks(holders)));
    if (split.empty() && roots.empty())
      clauses.emplace_back("replicated");
    else if (!replicas.empty())
      clauses.push_back("replicated over " + nameAxes(mesh, replicas));
    return fmt::format("{}", fmt::join(clauses, "; "));
  }

  std::string draw() const {
    if (split.empty())
      return "";
    return formatTable(split.size() > 2 ? listRanks() : drawGrid());
  }

private:
  /// The first split dimension runs down, and the second across.
  std::vector<Row> drawGrid() const {
    const Partition &down = sharding.dims[split[0]];
    Partition across =
        split.size() > 1 ? sharding.dims[split[1]] : Partition::whole(1);
    std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> cells;
    for (int64_t rank : holders)
      cells[{mesh.getPosition(rank, down.axes),
             mesh.getPosition(rank, across.axes)}]
          .push_back(rank);

    auto label = [](const Partition &partition, int64_t position) {
      return position == gap ? "..." : formatShard(partition.shards[position]);
    };
    auto columns = abbreviate(std::ssize(across.shards), maxColumns);
    std::vector<Row> rows;
    if (split.size() > 1) {
      Row &header = rows.emplace_back(1);
      for (int64_t column : columns)
        header.push_back(label(across, column));
    }
    for (int64_t position : abbreviate(std::ssize(down.shards), maxRows)) {
      Row &row = rows.emplace_back(1, label(down, position));
      for (int64_t column : columns)
        row.push_back(position == gap || column == gap
                          ? ""
                          : formatRanks(cells[{position, column}]));
    }
    return rows;
  }

  std::vector<Row> listRanks() const {
    std::vector<Row> rows = {{""}};
    for (int64_t dim : split)
      rows[0].push_back(fmt::format("dimension {}", dim));
    for (int64_t i : abbreviate(std::ssize(holders), maxRows)) {
      Row &row =
          rows.emplace_back(1, i == gap ? "..." : formatRanks({holders[i]}));
      if (i != gap)
        for (int64_t dim : split)
          row.push_back(formatShard(sharding.getShard(mesh, holders[i], dim)));
    }
    return rows;
  }

  const Mesh &mesh;
  const Sharding &sharding;
  std::vector<int64_t> split, holders;
};
} // namespace

std::string explain(const fb::BundleT &bundle, const CallCost &cost) {
  Mesh mesh = fromSchema(*bundle.mesh);
  std::string text = explainCollectives(mesh, cost) + '\n';
  if (bundle.backward)
    text += fmt::format("in the backward pass:\n{}\n",
                        explainCollectives(mesh, countCall(*bundle.backward)));
  // By drawing, the first port that has it.
  std::map<std::string, std::string> drawn;
  for (const auto *ports : {&bundle.inputs, &bundle.outputs}) {
    for (const auto &port : *ports) {
      Sharding sharding = fromSchema(*port->sharding);
      Picture picture(mesh, sharding);
      std::string name =
          (ports == &bundle.inputs ? "input " : "output ") + escape(port->name);
      text += fmt::format("{} {}{}: {}", name, getName(port->dtype),
                          sharding.shape, picture.getCaption());
      auto [first, isNew] = drawn.try_emplace(picture.draw(), name);
      text += isNew || first->first.empty()
                  ? '\n' + first->first
                  : fmt::format("; cut as {} is\n", first->second);
    }
  }
  return text;
}

} // namespace suffuse

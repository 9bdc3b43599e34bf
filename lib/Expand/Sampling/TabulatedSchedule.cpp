//===- TabulatedSchedule.cpp - Finds a call's run among those held --------===//
//
// The rows of all runs stand in one constant. A first index leads from the
// number of steps to a list, which has the place of the run for each start. A
// run that the call brings goes before those.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/TabulatedSchedule.h"

#include <fmt/ranges.h>
#include <set>

using namespace suffuse;

/// Stands in an index for what the program does not hold.
static constexpr double absent = -1;

namespace {
/// Where a run that the call brings has its parts.
enum GivenEntry { GivenSteps, GivenStart, GivenSigma, GivenRows };

/// Works on the scalars of a table.
class Runs {
public:
  explicit Runs(TableBuilder &table)
      : table(table), op(cast<sampler::TabulatedTimesOp>(table.source)),
        scheduler(op.getScheduler()) {
    for (auto run : op.getRuns().getAsRange<sampler::RunAttr>()) {
      // Larger counts read the last entry, which stays absent.
      size_t size = std::max<size_t>(lists.size(), run.getSteps() + 2);
      lists.resize(size, absent);
      sigmas.resize(size, 0);
      double &list = lists[run.getSteps()];
      if (list == absent) {
        list = places.size();
        places.append(run.getSteps(), absent);
      }
      places[static_cast<int64_t>(list) + run.getStart()] = entries.size();
      sigmas[run.getSteps()] = run.getInitNoiseSigma();
      llvm::append_range(entries, run.getRows().getValues<double>());
    }
  }

  Quantity hasSteps() { return (getList() >= 0) | areStepsGiven(); }
  Quantity hasRun(Quantity first) {
    return (findPlace(first) >= 0) | isRunGiven(first);
  }

  Quantity getInitialSigma() {
    return select(areStepsGiven(), readGiven(GivenSigma),
                  lookUp(sigmas, table.steps));
  }

  SmallVector<Quantity> readRow(Quantity first) {
    OpBuilder outer(table.table);
    graph::GraphBuilder b(outer, table.b.loc);
    Value held = buildVector(b, entries);
    Quantity offset = countEntriesBefore(table.row, first);
    Quantity place = findPlace(first), isGiven = isRunGiven(first);
    SmallVector<Quantity> row;
    for (int64_t column = 0; column < scheduler.countColumns(); ++column) {
      Quantity at = offset + column;
      row.push_back(select(isGiven, readGiven(at + GivenRows),
                           table.import(held, place + at)));
    }
    return row;
  }

private:
  Quantity lookUp(ArrayRef<double> values, Quantity index) {
    return {table.b, suffuse::lookUp(table.b, values, index.get())};
  }
  Quantity getList() { return lookUp(lists, table.steps); }
  Quantity findPlace(Quantity first) {
    Quantity list = getList();
    return select(list >= 0, lookUp(places, list + first), absent);
  }
  Quantity countEntriesBefore(Quantity row, Quantity first) {
    return (row - first * scheduler.getOrder()) * scheduler.countColumns();
  }

  Quantity readGiven(Quantity index) {
    return op.getGiven() ? table.import(op.getGiven(), index) : Quantity(0);
  }
  Quantity areStepsGiven() { return equal(readGiven(GivenSteps), table.steps); }
  Quantity isRunGiven(Quantity first) {
    int64_t room = op.getGiven() ? countOf(op.getGiven()) - GivenRows : 0;
    return areStepsGiven() & equal(readGiven(GivenStart), first) &
           (countEntriesBefore(table.rows, first) <= room);
  }

  TableBuilder &table;
  sampler::TabulatedTimesOp op;
  sampler::TabulatedAttr scheduler;
  /// For each number of steps.
  SmallVector<double> lists, sigmas;
  SmallVector<double> places, entries;
};
} // namespace

/// Such as "1 to 50, 75".
static std::string listRuns(sampler::TabulatedTimesOp times,
                            int64_t (sampler::RunAttr::*getNumber)() const) {
  std::set<int64_t> numbers;
  for (auto run : times.getRuns().getAsRange<sampler::RunAttr>())
    numbers.insert(std::invoke(getNumber, run));
  std::vector<std::string> spans;
  for (int64_t first : numbers) {
    if (numbers.contains(first - 1))
      continue;
    int64_t last = first;
    while (numbers.contains(last + 1))
      ++last;
    spans.push_back(first == last ? fmt::to_string(first)
                                  : fmt::format("{} to {}", first, last));
  }
  return fmt::to_string(fmt::join(spans, ", "));
}

/// `condition` of the runs, as a tensor.
static Quantity ask(graph::GraphBuilder &b, sampler::TabulatedTimesOp times,
                    function_ref<Quantity(TableBuilder &)> condition) {
  return readAtStart(b, times, [&](TableBuilder &table) {
           return select(condition(table), Quantity(1).as(table.row), 0);
         }) > 0;
}

/// Gives the number of steps, as a tensor.
static Quantity checkCount(graph::GraphBuilder &b,
                           sampler::TabulatedTimesOp times) {
  Quantity steps = readAtStart(b, times, std::mem_fn(&TableBuilder::steps));
  require(
      b,
      ask(b, times, [](TableBuilder &table) { return Runs(table).hasSteps(); }),
      fmt::format("cannot take {{}} steps: the step counts that this program "
                  "holds for its scheduler are {}",
                  listRuns(times, &sampler::RunAttr::getSteps)),
      steps);
  return steps;
}

SmallVector<Quantity> suffuse::readTabulatedRow(TableBuilder &table,
                                                Quantity firstStep) {
  return Runs(table).readRow(firstStep);
}

Value suffuse::readInitialSigma(graph::GraphBuilder &b,
                                sampler::TabulatedTimesOp times) {
  checkCount(b, times);
  auto read = [](TableBuilder &table) { return Runs(table).getInitialSigma(); };
  return readAtStart(b, times, read).get();
}

void suffuse::checkTabulatedLoop(graph::GraphBuilder &b, sampler::LoopOp op) {
  auto times = op.getTimes().getDefiningOp<sampler::TabulatedTimesOp>();
  Quantity steps = checkCount(b, times);
  Quantity start = Quantity(0).as(steps);
  if (op.getStart())
    start = {b, b.cast(op.getStart(), b.builder.getF64Type())};
  auto hasRun = [&](TableBuilder &table) {
    return Runs(table).hasRun(table.import(start.get()));
  };
  require(b, ask(b, times, hasRun),
          fmt::format("cannot start at step {{}} of {{}}: the first steps that "
                      "this program holds for its scheduler are {}",
                      listRuns(times, &sampler::RunAttr::getStart)),
          {start, steps});

  sampler::TabulatedAttr scheduler = times.getScheduler();
  if (int64_t idle = -scheduler.getExtraCalls() / scheduler.getOrder();
      idle > 0 && op.getTimeEval()) {
    int64_t last = op.getKeptSteps().back();
    require(b, steps - idle > last,
            fmt::format("time_eval has {}, but the scheduler takes only {{}} "
                        "steps when asked for {{}}",
                        last),
            {steps - idle, steps});
  }
}

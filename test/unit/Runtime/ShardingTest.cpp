//===- ShardingTest.cpp - The interval algebra, against brute force -------===//

#include "test/unit/Runtime/TestSupport.h"

#include <map>
#include <numeric>
#include <set>

using namespace suffuse;
using namespace suffuse::runtime;

/// Maps each local index of `rank` to the element of the whole that it holds.
static std::map<Shape, Shape> listHeld(const Mesh &mesh,
                                       const Sharding &sharding, int64_t rank) {
  std::map<Shape, Shape> held;
  if (mesh.getPosition(rank, sharding.rootAxes) != 0)
    return held;
  std::vector<Shape> indices(sharding.shape.size());
  for (size_t dim = 0; dim < indices.size(); ++dim)
    for (auto [begin, end] : sharding.getShard(mesh, rank, dim))
      for (int64_t index = begin; index < end; ++index)
        indices[dim].push_back(index);
  forEachIndex(sharding.getLocalShape(mesh, rank), [&](const Shape &local) {
    for (size_t dim = 0; dim < indices.size(); ++dim)
      held[local].push_back(indices[dim][local[dim]]);
  });
  return held;
}

static Shape add(Shape lhs, const Shape &rhs) {
  std::ranges::transform(lhs, rhs, lhs.begin(), std::plus());
  return lhs;
}

TEST(Sharding, ChunksAsTorchDoes) {
  using Shards = std::vector<Shard>;
  EXPECT_EQ(chunk(7, 3), (Shards{{{0, 3}}, {{3, 6}}, {{6, 7}}}));
  EXPECT_EQ(chunk(5, 4), (Shards{{{0, 2}}, {{2, 4}}, {{4, 5}}, {}}));
  EXPECT_EQ(chunk(0, 2), Shards(2));
}

TEST(Sharding, MeshFollowsItsRankList) {
  Mesh mesh({"h", "w"}, {2, 3}, {5, 3, 1, 4, 2, 0});
  EXPECT_EQ(mesh.getPosition(4, Shape{0}), 1);
  EXPECT_EQ(mesh.getPosition(2, Shape{1, 0}), 3);
  EXPECT_EQ(mesh.move(2, Shape{1}, 2), 0);
  EXPECT_EQ(fromSchema(*toSchema(mesh)).getRanks(), mesh.getRanks());
}

TEST(Sharding, PiecesBringEachElementOnceAndNoneThatIsAlreadyThere) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Mesh mesh = drawMesh(random);
    Shape shape = {draw(random, 1, 7), draw(random, 1, 7)};
    Sharding from = drawSharding(random, mesh, shape);
    Sharding to = drawSharding(random, mesh, shape);
    ASSERT_EQ(fromSchema(*toSchema(from)), from);

    Shape sent(mesh.getRankCount());
    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
      std::set<Shape> own;
      for (const auto &entry : listHeld(mesh, from, rank))
        own.insert(entry.second);
      std::map<Shape, Shape> received;
      for (const Piece &piece : findPieces(mesh, from, to, rank)) {
        std::map<Shape, Shape> source = listHeld(mesh, from, piece.sender);
        forEachIndex(piece.shape, [&](const Shape &index) {
          Shape element = source.at(add(piece.sourceStart, index));
          EXPECT_TRUE(
              received.emplace(add(piece.targetStart, index), element).second);
          EXPECT_EQ(piece.sender == rank, own.contains(element));
          sent[piece.sender] += piece.sender != rank;
        });
      }
      ASSERT_EQ(received, listHeld(mesh, to, rank));
    }
    ASSERT_EQ(countElementsSent(mesh, from, to), sent);
  }
}

/// Shards that never overlap. Unless `isWhole`, they may leave indices out.
static std::vector<Shard> drawDisjointShards(std::mt19937 &random,
                                             int64_t extent, int64_t count,
                                             bool isWhole) {
  std::vector<Shard> shards(count);
  for (int64_t begin = 0, end = 0; begin < extent; begin = end) {
    end = draw(random, begin + 1, std::min(extent, begin + 4));
    if (isWhole || draw(random, 0, 3) != 0)
      extend(shards[draw(random, 0, count - 1)], {begin, end});
  }
  return shards;
}

/// Only a target has halos and gaps, which keeps the count in its closed form.
static Sharding drawEnd(std::mt19937 &random, const Mesh &mesh,
                        const Shape &shape, bool isSource) {
  Sharding sharding = Sharding::replicated(shape);
  Shape axes = {0, 1, 2};
  std::ranges::shuffle(axes, random);
  for (int64_t axis : axes) {
    int64_t use = draw(random, -2, std::ssize(shape) - 1);
    if (use >= 0)
      sharding.dims[use].axes.push_back(axis);
    else if (use == -1)
      sharding.rootAxes.push_back(axis);
  }
  std::ranges::sort(sharding.rootAxes);
  sharding.rootPosition = draw(random, 0, mesh.getSize(sharding.rootAxes) - 1);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    auto &[split, shards] = sharding.dims[dim];
    int64_t count = mesh.getSize(split);
    shards = drawDisjointShards(random, shape[dim], count, isSource);
    if (isSource)
      continue;
    std::vector<Shard> halos =
        drawDisjointShards(random, shape[dim], count, false);
    for (int64_t i = 0; i < count; ++i)
      shards[i] = unite(std::array{shards[i], halos[i]});
  }
  return sharding;
}

TEST(Sharding, TheClosedFormCountsWhatThePiecesSend) {
  for (int seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Shape sizes = {draw(random, 1, 4), draw(random, 1, 3), draw(random, 1, 2)};
    Shape ranks(sizes[0] * sizes[1] * sizes[2]);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::shuffle(ranks, random);
    Mesh mesh({"x", "y", "z"}, sizes, ranks);
    Shape shape = {draw(random, 1, 17), draw(random, 1, 9), draw(random, 1, 5)};
    Sharding from = drawEnd(random, mesh, shape, true);
    Sharding to = drawEnd(random, mesh, shape, false);

    Shape sent(ranks.size());
    for (int64_t rank : ranks)
      for (const Piece &piece : findPieces(mesh, from, to, rank))
        if (piece.sender != rank)
          sent[piece.sender] += piece.getElementCount();
    ASSERT_EQ(countElementsSent(mesh, from, to), sent);
  }
}

//===- RandomProgram.cpp - Small programs with pinned layouts -------------===//

#include "test/unit/Infer/RandomProgram.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

using fmt::format;

namespace {
struct Tensor {
  std::string name;
  std::vector<int64_t> shape;

  std::string getType() const {
    return format("tensor<{}xf32>", fmt::join(shape, "x"));
  }
};

class Writer {
public:
  explicit Writer(unsigned seed) : random(seed) {}

  std::string write() {
    axes.resize(draw(1, 2));
    std::vector<std::string> sizes = axes;
    for (std::string &entry : sizes)
      entry = format("{:?} = {}", entry, draw(2, 4));
    chain = {addArgument({draw(1, 6), drawExtent(), drawExtent()}, true)};
    for (int64_t ops = draw(3, 5); ops > 0; --ops)
      chain.push_back(addRandomOp(chain.back()));
    const Tensor &y = chain.back();
    std::string pin = draw(0, 1) ? drawPin(y.shape.size()) : "";
    return format("dist.mesh @mesh = <[{}]>\nfunc.func @main({}) -> ({}{}) {{\n"
                  "{}  return {} : {}\n}}\n",
                  fmt::join(sizes, ", "), fmt::join(arguments, ", "),
                  y.getType(), pin, body, y.name, y.getType());
  }

private:
  /// By remainder, since distributions differ between standard libraries.
  int64_t draw(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  }

  /// From where traffic outweighs a product's work to where it does not.
  int64_t drawExtent() {
    return std::array{5, 24, 67, 256, 1022, 3072}[draw(0, 5)];
  }

  std::string drawPin(size_t rank) {
    std::vector<std::vector<std::string>> dims(rank);
    for (const std::string &axis : axes) {
      std::vector<std::string> &dim = dims[draw(0, std::ssize(dims) - 1)];
      if (draw(0, 7) != 0)
        dim.insert(draw(0, 1) ? dim.begin() : dim.end(), format("{:?}", axis));
    }
    std::vector<std::string> splits(rank);
    std::ranges::transform(dims, splits.begin(), [](const auto &dim) {
      return format("{{{}}}", fmt::join(dim, ", "));
    });
    return format(" {{dist.layout = #dist.layout<@mesh, [{}]>}}",
                  fmt::join(splits, ", "));
  }

  Tensor addArgument(const std::vector<int64_t> &shape, bool isPinned) {
    Tensor x{format("%in{}", arguments.size()), shape};
    arguments.push_back(format("{}: {}{}", x.name, x.getType(),
                               isPinned ? drawPin(shape.size()) : ""));
    return x;
  }

  /// Appends `text` and then the type of the result.
  Tensor addOp(const std::string &text, const std::vector<int64_t> &shape) {
    Tensor y{format("%v{}", opCount++), shape};
    body += format("  {} = {} {}\n", y.name, text, y.getType());
    return y;
  }

  Tensor addUnary(std::string_view op, const Tensor &x,
                  const std::string &attributes,
                  const std::vector<int64_t> &shape) {
    return addOp(
        format("graph.{} {} {} : {} ->", op, x.name, attributes, x.getType()),
        shape);
  }

  Tensor addBinary(std::string_view op, const Tensor &a, const Tensor &b,
                   std::string_view attributes,
                   const std::vector<int64_t> &shape) {
    return addOp(format("graph.{} {}, {} {} : ({}, {}) ->", op, a.name, b.name,
                        attributes, a.getType(), b.getType()),
                 shape);
  }

  /// Prefers an earlier value, which makes the program more than a chain.
  Tensor addSum(const Tensor &x) {
    auto earlier = std::ranges::find(chain, x.shape, &Tensor::shape);
    Tensor other =
        earlier->name == x.name ? addArgument(x.shape, true) : *earlier;
    return addOp(format("arith.addf {}, {} :", x.name, other.name), x.shape);
  }

  Tensor addMatmul(const Tensor &x) {
    std::vector<int64_t> shape = x.shape;
    if (draw(0, 1))
      shape.back() = drawExtent();
    Tensor w = addArgument({x.shape.back(), shape.back()}, draw(0, 2) == 0);
    return addBinary("matmul", x, w, "", shape);
  }

  Tensor addRandomOp(const Tensor &x) {
    std::vector<int64_t> shape = x.shape;
    int64_t last = std::ssize(shape) - 1, dim = draw(0, last);
    switch (draw(0, 9)) {
    case 0:
    case 1:
      return addSum(x);
    case 2:
      std::swap(shape[last], shape[last - 1]);
      return addUnary("transpose", x,
                      last == 2 ? "dims [0, 2, 1]" : "dims [1, 0]", shape);
    case 3:
      return addOp(format("graph.norm layer 1 {} eps 1.0e-5 : ({}) ->", x.name,
                          x.getType()),
                   shape);
    case 4:
      if (last < 2)
        return addSum(x);
      shape.erase(shape.begin() + dim);
      return addUnary("reduce sum", x, format("dims [{}]", dim), shape);
    case 5:
      if (last < 2)
        return addMatmul(x);
      return addUnary("reshape", x, "", {shape[0] * shape[1], shape[2]});
    case 6:
      if (last < 2)
        return addMatmul(x);
      shape[1] = drawExtent();
      return addBinary("conv", x, addArgument({shape[1], x.shape[1], 3}, false),
                       "pad [1] [1]", shape);
    case 7:
      return addOp(format("graph.reverse {} dims [{}] :", x.name, dim), shape);
    default:
      return addMatmul(x);
    }
  }

  std::mt19937 random;
  std::vector<std::string> axes = {"x", "y"}, arguments;
  std::vector<Tensor> chain;
  std::string body;
  int opCount = 0;
};
} // namespace

std::string suffuse::writeRandomProgram(unsigned seed) {
  return Writer(seed).write();
}

// Compiles a program for two ranks, and runs it on this program's own buffers.

#include <suffuse/Compiler.h>
#include <suffuse/Runtime.h>

#include <iostream>

constexpr std::string_view source = R"(
  dist.mesh @mesh = <["h" = 1]>
  func.func @main(%x: tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> tensor<f32> {
    %squares = arith.mulf %x, %x : tensor<5xf32>
    %sum = graph.reduce sum %squares dims [0] : tensor<5xf32> -> tensor<f32>
    return %sum : tensor<f32>
  })";

int main() try {
  suffuse::CompileResult compiled = suffuse::compile(source, {.mesh = "h=2"});
  auto program = suffuse::runtime::Program::fromBytes(compiled.bundle);

  std::vector<float> x = {1, 2, 3, 4, 5}, sum(1);
  program.run({std::as_bytes(std::span(x))},
              {std::as_writable_bytes(std::span(sum))});
  std::cout << sum[0] << '\n';
} catch (const suffuse::CompileError &error) {
  for (const suffuse::Diagnostic &each : error.diagnostics)
    std::cerr << "line " << each.line << ": " << each.message << '\n';
  return 1;
} catch (const suffuse::Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}

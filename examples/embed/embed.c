/* What embed.cpp does, through the C API. */

#include <suffuse/c_api.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char source[] =
    "dist.mesh @mesh = <[\"h\" = 1]>\n"
    "func.func @main(%x: tensor<5xf32>\n"
    "    {dist.layout = #dist.layout<@mesh, [{\"h\"}]>}) -> tensor<f32> {\n"
    "  %squares = arith.mulf %x, %x : tensor<5xf32>\n"
    "  %sum = graph.reduce sum %squares dims [0]\n"
    "      : tensor<5xf32> -> tensor<f32>\n"
    "  return %sum : tensor<f32>\n"
    "}";

static void check(SuffuseError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", suffuseErrorGetMessage(error));
  suffuseErrorDestroy(error);
  exit(1);
}

int main(void) {
  SuffuseCompileOptions options = {.size = sizeof options, .mesh = "h=2"};
  SuffuseBundle *bundle = NULL;
  check(suffuseCompile(source, strlen(source), &options, &bundle));

  size_t size = 0;
  const uint8_t *bytes = suffuseBundleGetBytes(bundle, &size);
  SuffuseProgram *program = NULL;
  check(suffuseProgramFromBytes(bytes, size, NULL, &program));
  suffuseBundleDestroy(bundle);

  float x[] = {1, 2, 3, 4, 5}, sum = 0;
  SuffuseTensor input = {.data = x, .bytes = sizeof x};
  SuffuseTensor output = {.data = &sum, .bytes = sizeof sum};
  check(suffuseProgramRun(program, &input, 1, &output, 1, NULL));
  suffuseProgramDestroy(program);
  printf("%g\n", sum);
  return 0;
}

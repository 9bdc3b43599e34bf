"""Small programs that reach what the benchmarks do not: each library call and kind of exchange.

Each takes a Graph with a mesh axis "h" and an element type, and returns its results.
"""


def matmuls(graph, dtype):
    def given(shape, dims=None):
        return graph.input(shape, dims, dtype)

    def turned(shape):
        return graph.transpose(given(shape), [0, 2, 1])

    return [
        graph.matmul(given((48, 64), "h ."), graph.weight((64, 32), dtype)),
        graph.matmul(given((13, 37), "h ."), graph.weight((37, 9), dtype)),
        graph.matmul(turned((3, 11, 7)), turned((3, 5, 11))),
        graph.matmul(given((2, 2048)), graph.weight((2048, 3), dtype)),
    ]


def convolutions(graph, dtype):
    def convolve(shape, dims, taps, has_bias=True, **options):
        bias = graph.weight(taps[:1], dtype) if has_bias else None
        x = graph.input(shape, dims, dtype)
        return graph.conv(x, graph.weight(taps, dtype), bias, **options)

    same = ([1, 1], [1, 1])
    return [
        convolve((2, 3, 41), ". . h", (5, 3, 4), stride=[2], pad=([2], [1])),
        convolve((1, 16, 14, 12), ". . h .", (32, 16, 3, 3), pad=same),
        convolve((2, 6, 13, 9), ". . . h", (4, 3, 3, 3), dilation=[2, 1], pad=same),
        convolve((1, 8, 11, 7), ". . h .", (8, 1, 3, 3), has_bias=False, pad=same),
        convolve((1, 3, 4, 9, 5), ". . . h .", (5, 3, 2, 3, 3), pad=([0, 1, 1], [0, 1, 1])),
    ]


def reductions(graph, dtype):
    x = graph.input((2, 8, 23, 65), ". . h .", dtype)
    return [
        graph.norm("layer", 1, x),
        graph.norm("group", 4, x),
        graph.reduce("max", x, [2]),
        graph.reduce("sum", x, [0, 2, 3]),
    ]


def exchanges(graph, dtype):
    rows = graph.input((5, 11, 7), ". h .", dtype)
    on_root = graph.input((7, 13), ". .", dtype, root="h")
    return [
        graph.constrain(rows, ". . h"),
        graph.constrain(rows, ". . ."),
        graph.constrain(rows, ". . .", root="h"),
        graph.constrain(on_root, ". h"),
    ]


OPERATIONS = (matmuls, convolutions, reductions, exchanges)

//===- GraphDigits.td - Sums that no order of their terms changes ---------===//
//
// A part of Graph.td.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_GRAPH_DIGITS_TD
#define SUFFUSE_GRAPH_DIGITS_TD

def Graph_DigitSumsOp : Graph_Op<"digit_sums", [Pure, Graph_Internal]> {
  let summary = "Sums floats, or their squares, as integers";
  let description = [{
    The range of f64 is cut into fixed places of `width` bits, and a term has a
    signed digit in each. This sums the digits in the highest place that any term
    reaches, and in the next lower ones. Integers add up alike in any order, and
    `graph.reduce digits` merges such sums without rounding.

    Along its new last dimension the result has the number of the highest place,
    a positive number if a term is +inf or NaN, one if a term is -inf or NaN, and
    then the sum in each place.

    Constraints: `dims` ascends; `width` is between 1 and 51, and so small that
    the sums fit in an i64; there is at least one place.
  }];
  let arguments = (ins StaticShapeTensorOf<[F32, F64]>:$input,
    DenseI64ArrayAttr:$dims, I64Attr:$width, UnitAttr:$squares);
  let results = (outs StaticShapeTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    (`squares` $squares^)? $input `dims` $dims `width` $width attr-dict `:`
    type($input) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The entries before the sums.
    static constexpr int64_t headerSize = 3;
    /// A larger digit cannot be rounded by adding a constant to an f64.
    static constexpr int64_t maxWidth = 51;
  }];
}

def Graph_FromDigitsOp : Graph_Op<"from_digits", [Pure, Graph_Internal]> {
  let summary = "The number that a `graph.digit_sums` stands for";
  let description = "Constraints: the result lacks the input's last dimension.";
  let arguments = (ins StaticShapeTensorOf<[I64]>:$input, I64Attr:$width);
  let results = (outs StaticShapeTensorOf<[F64]>:$result);
  let assemblyFormat =
    "$input `width` $width attr-dict `:` type($input) `->` type($result)";
}

#endif // SUFFUSE_GRAPH_DIGITS_TD

//===- PlanProduct.td - Products that kernels compute themselves ----------===//
//
// A part of Plan.td.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_PLAN_PRODUCT_TD
#define SUFFUSE_PLAN_PRODUCT_TD

// `plan.product` describes these.
defvar Plan_Scheme = (ins DenseI64ArrayAttr:$input_extents,
  DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
  DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$pad_low, DenseI64ArrayAttr:$phase,
  DenseI64ArrayAttr:$tile, DenseI64ArrayAttr:$registers, I64Attr:$chunk,
  UnitAttr:$transposed, UnitAttr:$packed, DefaultValuedAttr<I64Attr, "0">:$winograd,
  UnitAttr:$matmul, UnitAttr:$batched, OptionalAttr<TypeAttr>:$factor_type);

def Plan_ProductOp : Plan_Op<"product", [Pure, Graph_Fusible]> {
  let summary = "A matmul or a convolution that fusion puts in a kernel";
  let description = [{
    The input and the result have their channels in `channel_dim`. Their other
    dimensions number the pixels, in row-major order.

    A product is a convolution from `input_extents` to a kernel's five extents:
    batch, depth, height, width and channels. A `matmul`'s rows are its width.
    `tile` gives the height, width and channels that one task computes,
    `registers` the pixels and channels that are summed at once, and `chunk` the
    input channels that are. The first tile begins `phase` before the result. A
    `batched` matmul has a plain filter for each index of the batch. A
    `factor_type`, bf16 or i8, holds every element of both operands, which are
    then multiplied in it, several at a time.

    A plain filter is [inputs, outputs], or if `transposed`, [outputs, inputs,
    window height, window width]. A `packed` one is [panel of register channels,
    window depth, chunk, window height, window width, input channel, output
    channel]. `winograd` is the number of points of that method, 4 or 6, and a
    packed window then has so many transformed values along each side. The
    method turns infinities into NaN, so results that are not finite are summed
    again from the plain filter, which a packed one has beside it as `taps`.
  }];
  let arguments = !con((ins Suffuse_Tensor:$input, Suffuse_Tensor:$filter,
    Optional<Suffuse_Tensor>:$taps, I64Attr:$channel_dim, DenseI64ArrayAttr:$extents), Plan_Scheme);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat =
    "operands attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    /// Whether several tasks need the same element of the input.
    bool rereadsInput();
    /// Null if the kernel reads only a packed one.
    Value getPlainFilter() { return getPacked() ? getTaps() : Value(getFilter()); }
  }];
}

def Plan_MultiplyOp : Plan_Op<"multiply",
    [NoMemoryEffect, NoRegionArguments, HasParent<"KernelOp">]> {
  let summary = "The element of a product at the current point";
  let description = [{
    The first region yields the input's element, and its dimensions run over
    `input_extents`. The second yields that of the plain filter, as a matrix in
    the last two dimensions, so a narrow weight is widened where it is read. The
    rest of the kernel is the product's epilogue. The attributes are those of
    `plan.product`.

    Constraints: it is the first op of a kernel with five parallel dimensions and
    no swept ones; each list has an entry for each dimension that it describes;
    the registers divide the tile; the operand is a `packed` filter, which needs
    the second region only for `winograd`; a `factor_type` needs a plain filter
    and a window of one.
  }];
  let arguments = !con((ins Optional<Plan_Buffer>:$packed_filter), Plan_Scheme);
  let results = (outs F32:$result);
  let regions = (region SizedRegion<1>:$input, MaxSizedRegion<1>:$filter);
  let assemblyFormat = [{
    (`packed` $packed_filter^ `:` type($packed_filter))? attr-dict-with-keyword
    $input (`by` $filter^)?
  }];
  let extraClassDeclaration = [{
    /// A filter of so many stays in a core's own cache from task to task.
    static constexpr int64_t cachedFilterFloats = 40 << 10;
    /// Two for each multiply-add of the direct algorithm, in the whole kernel.
    int64_t countFlops();
    /// What the second region runs over. A row is contiguous in memory.
    Dims getFilterExtents();
  }];
  let hasVerifier = 1;
}

def Plan_ContractionOp : Plan_Op<"contraction", IsKernel> {
  let summary = "A GPU's kernel for a matmul or a convolution";
  let description = [{
    Unlike a library, it sums the terms of a result in an order that no other
    extent changes. `buffers` has the shapes and the strides of the op's operands
    and of its result. Only a convolution has the three lists.

    Constraints: the summed dimension of both operands is contiguous.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeArrayAttr:$buffers,
    DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
    DenseI64ArrayAttr:$pad_low, OptionalAttr<I64Attr>:$tasks,
    OptionalAttr<I64Attr>:$threads, DefaultValuedAttr<I64Attr, "0">:$shared_bytes);
  let assemblyFormat = "$sym_name $buffers attr-dict";
  let extraClassDeclaration = [{
    MemRefType getBuffer(size_t index) {
      return cast<MemRefType>(cast<TypeAttr>(getBuffers()[index]).getValue());
    }
    MemRefType getOutput() { return getBuffer(getBuffers().size() - 1); }
    bool hasBias() { return getBuffers().size() > 3; }
    bool isMatmul() { return getStrides().empty(); }
    /// Of each result.
    int64_t countTerms();
  }];
}

#endif // SUFFUSE_PLAN_PRODUCT_TD

//! Tensor lists as one buffer with a row for each element, and optional values as lists of none or one.
//!
//! A list that comes from outside the region, or whose elements differ in shape, is left to the runtime.

use ringstep_ir::{BinaryOp, Expr, Span, Type};
use ringstep_tensor::{DType, PartialShape, Result, ensure};

use crate::families::gather::ROWS;
use crate::list::{checked_length, merged, partial_shape};
use crate::registry::Registry;
use crate::trace::Operand;
use crate::{Kernel, Lowering};

/// A list while it is traced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct List<'b> {
    pub dtype: DType,
    /// The constant that declares the elements' shape.
    pub element_shape: Expr<'b>,
    /// An int32 scalar, which is a constant except in a loop's body.
    pub length: Expr<'b>,
    /// The int32 scalar that pushing may not take the length beyond, unless it is negative.
    pub limit: Option<Expr<'b>>,
    /// At least `length` rows, with zeros for unset elements. `None` until an element shows its shape.
    pub buffer: Option<Expr<'b>>,
}

impl<'b> List<'b> {
    pub fn known_length(self) -> Result<usize> {
        let length = self
            .length
            .known()?
            .ok_or_else(|| ringstep_tensor::error!(Unimplemented, "a list's length is not known"))?;
        Ok(length.item::<i64>()? as usize)
    }

    pub fn declared_shape(self) -> Result<PartialShape> {
        self.element_shape.known()?.as_ref().map_or(Ok(PartialShape(None)), partial_shape)
    }

    fn with_buffer(self, buffer: Expr<'b>) -> Self {
        Self { buffer: Some(buffer), ..self }
    }

    /// This list of unset elements, with a buffer whose rows are like those of another.
    pub fn filled_like(self, other: Expr<'b>) -> Result<Self> {
        Ok(self.with_buffer(
            other.builder().zeros(&Type::new(other.dtype(), other.shape().with(0, self.known_length()?)))?,
        ))
    }

    /// The same list, with rows for this many more elements.
    pub fn with_room(self, more: usize) -> Result<Self> {
        let Some(buffer) = self.buffer else { return Ok(self) };
        let (used, needed) = (self.known_length()?, self.known_length()? + more);
        if used == 0 {
            return Ok(
                self.with_buffer(buffer.builder().zeros(&Type::new(self.dtype, buffer.shape().with(0, needed)))?)
            );
        }
        let kept = buffer.slice_axis(0, 0..used)?;
        Ok(self.with_buffer(kept.pad(Span::whole(&kept.shape()), kept.shape().with(0, needed), kept.literal(0.0))?))
    }
}

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Kernel::Control(lower));
    op(
        "EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> (handle: variant) \
         {element_dtype: type, shape_type: type}",
        |cx| {
            let (list, limit) = (cx.new_list(0, 0)?, cx.input(1)?.reshape([])?);
            cx.output_list(List { limit: Some(limit).filter(|limit| !limit.is_all(-1.0)), ..list })
        },
    );
    op(
        "TensorListReserve(element_shape: shape_type, num_elements: int32) -> (handle: variant) \
         {element_dtype: type, shape_type: type}",
        |cx| cx.int(1).and_then(|length| cx.new_list(0, length)).and_then(|list| cx.output_list(list)),
    );
    op(
        "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> (output_handle: variant) \
         {element_dtype: type, shape_type: type}",
        |cx| {
            let (list, rows) = (cx.new_list(1, 0)?, cx.input(0)?);
            let list = List { length: cx.length(rows.size(0)? as i64)?, ..list };
            cx.buffer_for(list, rows)?;
            cx.output_list(list.with_buffer(rows))
        },
    );
    op(
        "TensorListStack(input_handle: variant, element_shape: int32) -> (tensor: element_dtype) \
         {element_dtype: type, num_elements: int = -1}",
        |cx| {
            let (list, expected) = (cx.list(0)?, cx.attr::<i64>("num_elements")?);
            let length = list.known_length()?;
            ensure!(expected == -1 || expected == length as i64, "the list has {length} elements, not {expected}");
            let rows = cx.rows_of(list, 1)?;
            cx.output(rows.slice_axis(0, 0..length)?)
        },
    );
    op(
        "TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape) -> (item: element_dtype) \
         {element_dtype: type, Tshape: type = int32}",
        read,
    );
    op(
        "TensorListGather(input_handle: variant, indices: int32, element_shape: int32) -> (values: element_dtype) \
         {element_dtype: type}",
        read,
    );
    op(
        "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> (output_handle: variant) \
         {element_dtype: type, resize_if_index_out_of_bounds: bool = false}",
        |cx| {
            let (mut list, index, item) = (cx.list(0)?, cx.input(1)?.reshape([])?, cx.input(2)?);
            let mut more = 0;
            if cx.attr("resize_if_index_out_of_bounds")? {
                more = usize::try_from(cx.int(1)? + 1 - list.known_length()? as i64).unwrap_or(0);
            }
            list = list.with_buffer(cx.buffer_for(list, item.expand_dims(0)?)?);
            if more > 0 {
                list = List { length: cx.length((list.known_length()? + more) as i64)?, ..list.with_room(more)? };
            }
            cx.write_rows(list, index, item)
        },
    );
    op(
        "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: int32) \
         -> (output_handle: variant) {element_dtype: type}",
        |cx| cx.list(0).and_then(|list| scatter(cx, list, 1, 2)),
    );
    op(
        "TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type) \
         -> (output_handle: variant) {element_dtype: type, shape_type: type}",
        |cx| cx.new_list(2, 0).and_then(|list| scatter(cx, list, 0, 1)),
    );
    op(
        "TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32) \
         -> (output_handle: variant) {element_dtype: type, shape_type: type}",
        |cx| cx.int(3).and_then(|length| cx.new_list(2, length.max(0))).and_then(|list| scatter(cx, list, 0, 1)),
    );
    op(
        "TensorListPushBack(input_handle: variant, tensor: element_dtype) -> (output_handle: variant) \
         {element_dtype: type}",
        |cx| {
            let (list, item) = (cx.list(0)?, cx.input(1)?);
            let list = list.with_buffer(cx.buffer_for(list, item.expand_dims(0)?)?);
            if let Some(limit) = list.limit {
                cx.check(limit.less(0.0) | list.length.less(limit), limit, "it is full: its limit is {} elements")?;
            }
            // A loop has made room for all its steps already.
            let roomy = if list.length.known()?.is_some() { list.with_room(1)? } else { list };
            cx.write_rows(List { length: list.length + 1.0, ..roomy }, list.length, item)
        },
    );
    op(
        "TensorListPopBack(input_handle: variant, element_shape: int32) \
         -> (output_handle: variant, tensor: element_dtype) {element_dtype: type}",
        |cx| {
            let list = cx.list(0)?;
            let last = list.length - 1.0;
            cx.output_list(List { length: last, ..list })?;
            cx.read_rows(list, last, 1)
        },
    );
    op("TensorListLength(input_handle: variant) -> (length: int32)", |cx| {
        cx.list(0).and_then(|list| cx.output(list.length))
    });
    op("TensorListElementShape(input_handle: variant) -> (element_shape: shape_type) {shape_type: type}", |cx| {
        let list = cx.list(0)?;
        cx.output(list.element_shape.cast(cx.attr("shape_type")?))
    });
    op("TensorListResize(input_handle: variant, size: int32) -> (output_handle: variant)", |cx| {
        let (list, length) = (cx.list(0)?, cx.int(1)?);
        let length = cx.length(length)?;
        let more = List { length, ..list }.known_length()?.saturating_sub(list.known_length()?);
        cx.output_list(List { length, ..list.with_room(more)? })
    });
    op("OptionalNone() -> (optional: variant)", |cx| cx.optional(None));
    op(
        "OptionalFromValue(components: Toutput_types) -> (optional: variant) {Toutput_types: list(type)}",
        |cx| match cx.inputs {
            &[Operand::Tensor(value)] if value.dtype().is_plain() => cx.optional(Some(value)),
            _ => Err(cx.tracer.interrupt()),
        },
    );
    op("OptionalHasValue(optional: variant) -> (has_value: bool)", |cx| {
        cx.list(0).and_then(|list| cx.output(list.length.greater(0.0)))
    });
    op(
        "OptionalGetValue(optional: variant) -> (components: output_types) \
         {output_types: list(type), output_shapes: list(shape)}",
        |cx| match cx.list(0)?.buffer {
            Some(value) => cx.output(value.squeeze(&[0])?),
            None => Err(cx.tracer.interrupt()),
        },
    );
    for declaration in [
        "TensorListConcat(input_handle: variant) -> (tensor: element_dtype, lengths: int64) \
         {element_dtype: type, element_shape: shape = ?}",
        "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64) \
         -> (tensor: element_dtype, lengths: int64) {element_dtype: type, shape_type: type}",
    ] {
        op(declaration, |cx| {
            let list = cx.list(0)?;
            let rows = list.buffer.ok_or_else(|| cx.tracer.interrupt())?.slice_axis(0, 0..list.known_length()?)?;
            let (count, each) = (rows.size(0)?, rows.size(1)?);
            cx.output(rows.reshape([&[count * each], &rows.shape()[2..]].concat())?)?;
            cx.output(cx.builder().constant(each as i64).broadcast_to([count])?)
        });
    }
    op(
        "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64) \
         -> (output_handle: variant) {element_dtype: type, shape_type: type}",
        |cx| {
            let (whole, lengths) = (cx.input(0)?, cx.ints(2)?);
            let each = whole
                .size(0)?
                .checked_div(lengths.len())
                .filter(|&each| lengths.iter().all(|&length| length == each as i64));
            let rows = whole.reshape(
                [&[lengths.len(), each.ok_or_else(|| cx.tracer.interrupt())?], &whole.shape()[1..]].concat(),
            )?;
            let list = cx.new_list(1, lengths.len() as i64)?;
            cx.output_list(list.with_buffer(rows))
        },
    );
    for declaration in [
        "TensorListConcatLists(input_a: variant, input_b: variant) -> (output: variant) {element_dtype: type}",
        "TensorListPushBackBatch(input_handles: variant, tensor: element_dtype) -> (output_handles: variant) \
         {element_dtype: type}",
    ] {
        ops.declare(declaration, Kernel::Runtime);
    }
    let mut for_lists = |declaration, lower| ops.declare_for(DType::Variant, declaration, Kernel::Control(lower));
    for_lists("ZerosLike(x: T) -> (y: T) {T: type}", |cx| {
        let list = cx.list(0)?;
        cx.output_list(List { buffer: list.buffer.map(|buffer| cx.builder().zeros(&buffer.ty())).transpose()?, ..list })
    });
    for_lists("AddN(inputs: N*T) -> (sum: T) {N: int, T: type}", add);
}

fn read(cx: &mut Lowering) -> Result<()> {
    let (list, indices) = (cx.list(0)?, cx.input(1)?);
    cx.read_rows(list, indices, 2)
}

fn scatter<'b>(cx: &mut Lowering<'_, 'b>, list: List<'b>, rows: usize, indices: usize) -> Result<()> {
    let needed =
        cx.ints(indices)?.into_iter().map(|index| index + 1).max().unwrap_or(0).max(list.known_length()? as i64);
    let (rows, indices, length) = (cx.input(rows)?, cx.input(indices)?, cx.length(needed)?);
    let list = list.with_buffer(cx.buffer_for(list, rows)?);
    cx.write_rows(List { length, ..list.with_room(needed as usize - list.known_length()?)? }, indices, rows)
}

fn add(cx: &mut Lowering) -> Result<()> {
    let mut sum = cx.list(0)?;
    for index in 1..cx.input_count() {
        let term = cx.list(index)?;
        sum = match (sum.buffer, term.buffer) {
            (Some(ours), Some(theirs)) if ours.ty() == theirs.ty() && sum.length == term.length => {
                sum.with_buffer(ours + theirs)
            }
            (Some(_), Some(_)) => return Err(cx.tracer.interrupt()),
            (None, Some(_)) => term,
            (_, None) => sum,
        };
    }
    cx.output_list(sum)
}

impl<'b> Lowering<'_, 'b> {
    fn list(&mut self, index: usize) -> Result<List<'b>> {
        let Some(&Operand::List(list)) = self.inputs.get(index) else { return Err(self.tracer.interrupt()) };
        let dtype = self.attrs().find("element_dtype").map_or(Ok(list.dtype), |_| self.attr("element_dtype"))?;
        ensure!(dtype == list.dtype, "the list holds {}, not {dtype}", list.dtype);
        Ok(list)
    }

    fn output_list(&mut self, list: List<'b>) -> Result<()> {
        self.outputs.push(Operand::List(list));
        Ok(())
    }

    fn length(&self, length: i64) -> Result<Expr<'b>> {
        Ok(self.builder().constant(checked_length(length)? as i32))
    }

    /// A list of unset elements, whose shape the input `shape` declares.
    fn new_list(&mut self, shape: usize, length: i64) -> Result<List<'b>> {
        let dtype = Some(self.attr::<DType>("element_dtype")?)
            .filter(|dtype| dtype.is_plain())
            .ok_or_else(|| self.tracer.interrupt())?;
        let element_shape = self.builder().constant(self.known(shape)?);
        Ok(List { dtype, element_shape, length: self.length(length)?, limit: None, buffer: None })
    }

    fn optional(&mut self, value: Option<Expr<'b>>) -> Result<()> {
        let (element_shape, length) = (self.builder().constant(-1), self.length(value.is_some().into())?);
        let buffer = value.map(|value| value.expand_dims(0)).transpose()?;
        self.output_list(List {
            dtype: value.map_or(DType::Variant, Expr::dtype),
            element_shape,
            length,
            limit: None,
            buffer,
        })
    }

    /// The list's buffer, which must have rows like those of `rows`.
    fn buffer_for(&mut self, list: List<'b>, rows: Expr<'b>) -> Result<Expr<'b>> {
        let (shape, declared) = (rows.shape(), list.declared_shape()?);
        ensure!(
            shape.rank() > 0 && declared.admits(&shape[1..]),
            "a list of {declared} cannot hold the rows of {shape}"
        );
        let buffer =
            list.buffer.map_or_else(|| list.filled_like(rows).map(|filled| filled.buffer.unwrap_or(rows)), Ok)?;
        if buffer.shape()[1..] == shape[1..] { Ok(buffer) } else { Err(self.tracer.interrupt()) }
    }

    /// The list's buffer. If no element is set, that is zeros of the shape that the input `shape` completes.
    fn rows_of(&mut self, list: List<'b>, shape: usize) -> Result<Expr<'b>> {
        if let Some(buffer) = list.buffer {
            return Ok(buffer);
        }
        let element = merged(&list.declared_shape()?, &partial_shape(&self.known(shape)?)?)?;
        let element = element.known().ok_or_else(|| self.tracer.interrupt())?;
        self.builder().zeros(&Type::new(list.dtype, [&[list.known_length()?], &element[..]].concat()))
    }

    fn check_indices(&self, list: List<'b>, indices: Expr<'b>) -> Result<()> {
        self.check(indices.greater_equal(0.0) & indices.less(list.length), indices, "the index {} is outside the list")
    }

    fn read_rows(&mut self, list: List<'b>, indices: Expr<'b>, shape: usize) -> Result<()> {
        self.check_indices(list, indices)?;
        let rows = self.rows_of(list, shape)?;
        // A loop may have stored the same shape or weights at every step, and then that is what any index gives.
        let source = rows.unbroadcast();
        if source.size(0)? == 1 && indices.rank() == 0 {
            return self.output(source.squeeze(&[0])?.broadcast_to(&rows.shape()[1..])?);
        }
        self.output(rows.gather(indices, ROWS)?)
    }

    fn write_rows(&mut self, list: List<'b>, indices: Expr<'b>, rows: Expr<'b>) -> Result<()> {
        self.check_indices(list, indices)?;
        let Some(buffer) = list.buffer else { return Err(self.tracer.interrupt()) };
        // Adding one row to zeros is the same, and sums of those can be taken out of a loop.
        let adds = buffer.is_all(0.0) && indices.rank() == 0 && list.dtype.is_float();
        self.output_list(list.with_buffer(buffer.scatter(indices, rows, ROWS, adds.then_some(BinaryOp::Add))?))
    }
}

//! Numbers and tensors as text, and text as numbers.

use ringstep_tensor::{ByteString, DType, Element, Result, Tensor, bail, dispatch, ensure, error};
use ringstep_text::csv::Dialect;
use ringstep_text::numbers::{Format, Notation, parse};
use ringstep_text::{check_size, summary};

use crate::Kernel::Host;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op(
        "AsString(input: T) -> (output: string) {T: type, precision: int = -1, scientific: bool = false, \
         shortest: bool = false, width: int = -1, fill: string = ''}",
        as_string,
    );
    op(
        "StringFormat(inputs: T) -> (output: string) {T: list(type), template: string = '%s', \
         placeholder: string = '%s', summarize: int = 3}",
        fill_template,
    );
    op("StringToNumber(string_tensor: string) -> (output: out_type) {out_type: type = float32}", |cx| {
        let dtype: DType = cx.attr("out_type")?;
        dispatch!([F32 f32, F64 f64, I32 i32, I64 i64, U32 u32, U64 u64] dtype, T => cx.measure_strings(parse::<T>),
            else bail!(InvalidArgument, "text cannot be read as {dtype}"))
    });
    op(
        "DecodeCSV(records: string, record_defaults: OUT_TYPE) -> (output: OUT_TYPE) {OUT_TYPE: list(type), \
         field_delim: string = ',', use_quote_delim: bool = true, na_value: string = '', \
         select_cols: list(int) = []}",
        |cx| {
            let [delimiter] = cx.bytes_attr("field_delim")?[..] else {
                bail!(InvalidArgument, "field_delim must be one byte")
            };
            let (missing, selected) = (&cx.bytes_attr("na_value")?, &cx.attr::<Vec<usize>>("select_cols")?);
            let dialect = Dialect { delimiter, has_quotes: cx.attr("use_quote_delim")?, missing, selected };
            let columns = dialect.read(&cx.known(0)?, &cx.known_list(1..cx.input_count())?)?;
            columns.into_iter().try_for_each(|column| cx.output_constant(column))
        },
    );
}

fn format(cx: &Lowering, dtype: DType) -> Result<Format> {
    let notation = match (cx.attr("scientific")?, cx.attr("shortest")?) {
        (false, false) => Notation::Fixed,
        (true, false) => Notation::Scientific,
        (false, true) => Notation::Shortest,
        (true, true) => bail!(InvalidArgument, "scientific and shortest cannot both be set"),
    };
    let flag = match cx.bytes_attr("fill")?[..] {
        [] => None,
        [flag] if b" +-0#".contains(&flag) => Some(flag),
        _ => bail!(InvalidArgument, "fill must be empty, a space, +, -, 0 or #"),
    };
    // Rust formats no more than 65535 digits, and the shortest notation may add four.
    let limited =
        |digits: i64| i16::try_from(digits).map_err(|_| error!(InvalidArgument, "precision cannot be {digits}"));
    let precision = u16::try_from(limited(cx.attr::<i64>("precision")?.max(-1))?).ok();
    let is_whole = dtype.is_integer() || dtype == DType::Bool;
    ensure!(!is_whole || (precision.is_none() && notation == Notation::Fixed), "{dtype} has no precision or notation");
    Ok(Format { flag, width: cx.attr::<i64>("width")?.max(0) as usize, precision, notation })
}

fn as_string(cx: &mut Lowering) -> Result<()> {
    let input = cx.known(0)?;
    let (dtype, format) = (input.dtype(), format(cx, input.dtype())?);
    let each = format.width.max(format.precision.map_or(0, usize::from));
    check_size(input.count(), input.count().saturating_mul(each))?;
    fn spelt<T: Element>(value: T, format: Format) -> ByteString {
        match T::DTYPE {
            DType::Bool => value.to_string().into(),
            dtype if dtype.is_unsigned() => format.integer(false, value.to_i64() as u64, false),
            dtype if dtype.is_integer() => format.integer(value.to_i64() < 0, value.to_i64().unsigned_abs(), true),
            dtype if dtype.is_float() => format.float(value.to_f64()),
            _ => {
                [b"(", &format.float(value.to_f64())[..], b",", &format.float(value.imaginary()), b")"].concat().into()
            }
        }
    }
    dispatch!(plain dtype, T => {
        let values = input.values::<T>()?;
        cx.output_strings(input.shape(), |at| Ok(spelt(values[at], format)))
    }, else if format.width == 0 { cx.forward(0) } else { cx.map_strings(|text| Ok(format.string(text))) })
}

fn fill_template(cx: &mut Lowering) -> Result<()> {
    let [template, placeholder] = [cx.attr::<String>("template")?, cx.attr("placeholder")?];
    let (pieces, tensors) = (Vec::from_iter(template.split(&placeholder)), cx.known_list(0..cx.input_count())?);
    ensure!(
        pieces.len() == tensors.len() + 1,
        "{} placeholders do not fit {} tensors",
        pieces.len() - 1,
        tensors.len()
    );
    let (edge, mut text) = (usize::try_from(cx.attr::<i64>("summarize")?), Vec::from(pieces[0]));
    for (tensor, piece) in tensors.iter().zip(&pieces[1..]) {
        summary::append(tensor, edge.unwrap_or(tensor.count()), &mut text)?;
        text.extend(piece.bytes());
    }
    cx.output_constant(Tensor::string(text))
}

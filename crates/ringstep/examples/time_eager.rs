//! Prints the median nanoseconds of a small eager `Mul`, on one device and on a parallel device of two.

use std::hint::black_box;
use std::time::Instant;

use ringstep::{Context, Device, ParallelDevice, Result, Tensor, TensorHandle};

fn nanoseconds(context: &Context, device: &Device, x: &TensorHandle) -> Result<f64> {
    const CALLS: u32 = 2000;
    let mut times = Vec::new();
    for _ in 0..101 {
        let start = Instant::now();
        for _ in 0..CALLS {
            black_box(context.op(black_box("Mul")).input(x).input(x).on(device).run_one()?);
        }
        times.push(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS));
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn main() -> Result<()> {
    let context = Context::with_cpus(2)?;
    let device = ParallelDevice::new(&context, &["CPU:0", "CPU:1"])?;
    let x = context.tensor(Tensor::vector(&[1f32, 2.0]));
    let one = nanoseconds(&context, &context.cpus()[0], &x)?;
    let parallel = nanoseconds(&context, &device, &context.copy(&x, &device)?)?;
    println!(r#"{{"one device": {one:.1}, "parallel device": {parallel:.1}}}"#);
    Ok(())
}

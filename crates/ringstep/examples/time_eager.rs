//! Prints the median nanoseconds of a small eager `Mul`, on one device or, given `2`, on a parallel device.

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
    let is_parallel = std::env::args().nth(1).is_some_and(|components| components == "2");
    let device = if is_parallel { &device } else { &context.cpus()[0] };
    println!("{:.1}", nanoseconds(&context, device, &context.copy(&x, device)?)?);
    Ok(())
}

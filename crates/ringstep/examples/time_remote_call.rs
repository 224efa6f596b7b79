//! Prints the median microseconds of a `RemoteCall` that squares some floats on a worker.
//!
//! Its arguments are the worker's address, the number of floats, and the seconds to go on for.

use std::error::Error;
use std::time::Instant;

use ringstep::{Cluster, Context, DType, FunctionRef, GraphBuilder, Tensor};

const VALUE: f32 = 1234.5678;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [address, count, seconds] = &arguments[..] else { return Err("give ADDRESS FLOATS SECONDS".into()) };
    let (count, seconds): (usize, f64) = (count.parse()?, seconds.parse()?);

    let context = Context::with_cpus(1)?;
    Cluster::new().job("worker", [address]).connect(&context)?;
    let body = GraphBuilder::new().node("m", "Mul", &["x", "x"]);
    context.add_function(body.function("Squared(x: float32) -> (y: float32)", &["m:z:0"])?)?;
    let inputs =
        [Tensor::string("/job:worker/task:0"), Tensor::vector(&vec![VALUE; count])].map(|input| context.tensor(input));
    let call = || {
        let op = context.op("RemoteCall").attr("f", FunctionRef::named("Squared")).attr("Tout", vec![DType::F32]);
        op.input_list(&inputs).run_one()?.value()
    };
    assert!(call()?.values::<f32>()?.iter().all(|&square| square == VALUE * VALUE));
    eprintln!("connected");

    let (started, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || started.elapsed().as_secs_f64() < seconds {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{:.1}", times[times.len() / 2].as_secs_f64() * 1e6);
    Ok(())
}

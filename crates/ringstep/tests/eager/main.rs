//! Eager execution, through the public API.

mod collectives;
mod custom_devices;
mod executors;
mod feeds;
mod parallel_device;
mod random_sequences;
mod variables;

use ringstep::{Code, Context, ParallelDevice, Result, TensorHandle};

/// A context with three CPUs, and a parallel device over the first two.
fn pair() -> (Context, ParallelDevice) {
    let context = Context::with_cpus(3).unwrap();
    let device = ParallelDevice::new(&context, &["CPU:0", "CPU:1"]).unwrap();
    (context, device)
}

fn pack(context: &Context, device: &ParallelDevice, values: &[f32]) -> TensorHandle {
    device.pack(&values.iter().map(|&value| context.tensor(value)).collect::<Vec<_>>()).unwrap()
}

fn numbers(device: &ParallelDevice, tensor: &TensorHandle) -> Vec<f32> {
    device.unpack(tensor).unwrap().iter().map(|part| part.item().unwrap()).collect()
}

/// The short name of the device that backs each part.
fn homes(device: &ParallelDevice, tensor: &TensorHandle) -> Vec<String> {
    device.unpack(tensor).unwrap().iter().map(|part| part.backing_device().unwrap().parsed_name().local()).collect()
}

#[track_caller]
fn code<T: std::fmt::Debug>(result: Result<T>) -> Code {
    result.unwrap_err().code()
}

//! A steady training step allocates nothing, on any thread. This is the only test in its process, so as to count alone.

use std::alloc::System;
use std::ops::ControlFlow;

use ringstep::{DType, Dataset, LoadOptions, Loss, Model, Objective, Observer, StepReport, Tensor, TrainOptions};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Counts the allocations from the first step of the third epoch to its last, which is short.
#[derive(Default)]
struct Counter {
    first: usize,
    during: Option<usize>,
}

impl Observer for Counter {
    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        let stats = ALLOCATOR.stats();
        match (report.epoch, report.step) {
            (3, 1) => self.first = stats.allocations + stats.reallocations,
            (3, _) => self.during = Some(stats.allocations + stats.reallocations - self.first),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

#[test]
fn a_steady_step_allocates_nothing() {
    let (pixels, labels) = (Tensor::zeros(DType::F32, [70, 64]).unwrap(), Tensor::zeros(DType::I32, [70]).unwrap());
    let data = Dataset::from_arrays([("pixels", pixels), ("digit", labels)]);
    for (threads, shuffle) in [(1, false), (1, true), (2, false), (2, true)] {
        let mut loading = LoadOptions::default();
        (loading.threads, loading.replicas) = (Some(threads), Some(threads));
        let model = Model::load_with(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model"), &loading);
        let mut options = TrainOptions::by_label(Objective::new("digit", Loss::SparseCategoricalCrossentropy));
        (options.epochs, options.batch_size, options.shuffle) = (3, Some(8), shuffle);
        let mut counter = Counter::default();
        model.unwrap().trainer(&options).unwrap().fit(&data, None, &mut counter).unwrap();
        assert_eq!(counter.during, Some(0), "with {threads} threads and shuffle = {shuffle}");
    }
}

//! Runs one graph down every path.
#![allow(dead_code)]

use std::sync::Arc;

use ringstep_collective::Group;
use ringstep_cpu::{Executable, Isa, Settings, Threads, Workspace};
use ringstep_ir::{Graph, Shard, partition};
use ringstep_tensor::{Result, Tensor};

/// One way to run a graph. Parameters whose first axis is `batch` are split among the replicas.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub isa: Isa,
    pub batch: usize,
    /// Threads stand in for the processes.
    pub processes: usize,
    pub replicas: usize,
    pub threads: usize,
    pub turns: usize,
}

impl Path {
    pub fn single() -> Self {
        Self { isa: Isa::best(), batch: 0, processes: 1, replicas: 1, threads: 1, turns: 1 }
    }

    /// The executable, and the number of fallback gathers.
    pub fn compile(self, graph: &Graph) -> (Executable, usize) {
        self.compile_for(0, graph)
    }

    fn compile_for(self, process: usize, graph: &Graph) -> (Executable, usize) {
        let is_variable = |param| graph.outputs.iter().any(|output| output.overwrites == Some(param));
        let batched =
            graph.params.iter().enumerate().map(|(at, ty)| ty.shape.first() == Some(&self.batch) && !is_variable(at));
        let (batched, mut gathers): (Vec<_>, _) = (batched.collect(), 0);
        let replica = |replica| {
            if self.replicas * self.processes * self.turns == 1 {
                return graph.clone();
            }
            let part = partition(
                graph,
                &batched,
                Shard {
                    batch: self.batch,
                    replica,
                    replicas: self.replicas,
                    process,
                    processes: self.processes,
                    turns: self.turns,
                },
            )
            .unwrap();
            part.graph.verify().unwrap();
            gathers = part.fallback_gathers;
            part.graph
        };
        let graphs: Vec<_> = (0..self.replicas).map(replica).collect();
        (
            Executable::compile(&graphs, Settings { isa: self.isa, threads: self.threads, profile: false }).unwrap(),
            gathers,
        )
    }

    /// Every output, with those that overwrite a parameter read back from it. All processes must agree on them.
    pub fn run(self, graph: &Graph, params: &[Tensor]) -> Result<Vec<Tensor>> {
        let run = |group: Group| {
            let (mut params, mut outputs, mut threads) = (params.to_vec(), Vec::new(), Threads::new(self.threads));
            let executable = self.compile_for(group.rank(), graph).0;
            threads.connect(Arc::new(group));
            executable.run(&mut params, &mut outputs, &mut Workspace::default(), &mut threads)?;
            let found = graph.outputs.iter().zip(outputs);
            Ok(found
                .map(|(output, fresh)| fresh.unwrap_or_else(|| params[output.overwrites.unwrap()].clone()))
                .collect())
        };
        let groups = Group::of_threads(
            &Vec::from_iter((0..self.processes).map(|rank| rank.to_string())),
            &vec![0; self.processes],
        )?;
        let mut results: Vec<Result<Vec<Tensor>>> = std::thread::scope(|scope| {
            let running: Vec<_> = groups.into_iter().map(|group| scope.spawn(|| run(group))).collect();
            running.into_iter().map(|process| process.join().unwrap()).collect()
        });
        assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
        results.swap_remove(0)
    }
}

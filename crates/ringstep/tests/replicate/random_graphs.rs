//! A rewritten graph computes on each replica what the original does.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep::{GraphBuilder, Session, Tensor};

use crate::{placeholder, replicated, request, run};

fn matrix(random: &mut ChaCha8Rng) -> Tensor {
    Tensor::new([2, 2], &[(); 4].map(|()| random.random_range(-2f32..2.0))).unwrap()
}

/// A graph of 2 x 2 matrices, with its tensors. The first two are placeholders.
fn random_graph(random: &mut ChaCha8Rng) -> (GraphBuilder, Vec<String>) {
    let mut graph = placeholder(placeholder(GraphBuilder::new(), "a", &[2, 2]), "b", &[2, 2]);
    let mut tensors = vec!["a".to_owned(), "b:0".to_owned()];
    let mut names = ["Identity", "Identity_1", "input0", "output0", "replicated_input_0", "m", "n", "o/p", "q", "r"];
    names.shuffle(random);
    for name in names {
        let [x, y, earlier] = [(); 3].map(|()| tensors.choose(random).unwrap().clone());
        let control = format!("^{}", earlier.split(':').next().unwrap());
        graph = match random.random_range(0..5) {
            0 => graph.constant(name, matrix(random)),
            1 => graph.node(name, ["Tanh", "Neg", "Relu"].choose(random).unwrap(), &[&x, &control]),
            2 => {
                tensors.push(format!("{name}:1"));
                graph.node(name, "IdentityN", &[&x, &y])
            }
            _ => graph.node(name, ["Sub", "Maximum", "MatMul"].choose(random).unwrap(), &[&x, &y]),
        };
        tensors.push(name.into());
    }
    (graph, tensors)
}

#[test]
fn each_replica_computes_what_the_original_graph_does() {
    for seed in 0..150 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (graph, tensors) = random_graph(random);
        let (extra, replicas) = (random.random_range(0..3), random.random_range(1..5));
        let inputs: Vec<_> =
            tensors[..2].iter().chain(tensors[2..].choose_multiple(random, extra)).map(String::as_str).collect();
        let outputs = [(); 3].map(|()| &tensors.choose(random).unwrap()[..]);
        let values: Vec<Vec<_>> = (0..replicas).map(|_| inputs.iter().map(|_| matrix(random)).collect()).collect();

        let original = Session::of_graph(graph.clone().graph()).unwrap();
        let expected = |own: &Vec<Tensor>| {
            let step =
                inputs.iter().zip(own).fold(original.step(), |step, (name, value)| step.feed(name, value.clone()));
            outputs.iter().fold(step, |step, name| step.fetch(name)).run().unwrap()
        };
        let expected: Vec<_> = values.iter().map(expected).collect();
        for infeed in [false, true] {
            let (session, names) = replicated(graph.clone(), request(&inputs, &outputs, replicas, infeed));
            assert_eq!(run(&session, &names, &values).as_ref(), Ok(&expected), "seed {seed}, infeed {infeed}");
        }
    }
}

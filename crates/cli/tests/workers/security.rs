//! Strangers, wrong secrets and files. `tests/test_workers.py` looks at the traffic between hosts.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use rand::{Rng, RngCore, SeedableRng};
use ringstep::{Code, Tensor};

use crate::*;

#[test]
fn a_worker_makes_a_private_secret_and_listens_on_loopback() {
    let home = tempfile::tempdir().unwrap();
    let worker = Process::start_with(|command| command.env_remove("RINGSTEP_SECRET").env("HOME", home.path()));
    assert!(worker.address.starts_with("127.0.0.1:"));
    let context = Context::with_cpus(1).unwrap();
    assert_fails(cluster([&worker.address]).connect(&context), Code::Unauthenticated, "RINGSTEP_SECRET");
    assert_eq!(context.devices().len(), 1);
    let secret = Secret::from_file(&home.path().join(".ringstep/secret")).unwrap();
    cluster([&worker.address]).secret(secret).connect(&context).unwrap();

    let mut weak = Command::new(env!("CARGO_BIN_EXE_ringstep"));
    let output = weak.args(["worker", "--listen", "0"]).env("RINGSTEP_SECRET", "hunter2").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && message.contains("RINGSTEP_SECRET") && !message.contains("hunter2"));
}

#[test]
fn strangers_get_nothing_and_disturb_nobody() {
    let (workers, context) = start::<1>();
    define_squared(&context);
    let (address, x) = (&workers[0].address, context.tensor(3f32));
    thread::scope(|threads| {
        let strangers = threads.spawn(|| {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(5);
            let silent = Vec::from_iter((0..200).map(|_| TcpStream::connect(address).unwrap()));
            for round in 0..100 {
                let mut garbage = vec![0; random.random_range(96..3000)];
                random.fill_bytes(&mut garbage);
                let start: &[u8] = if round % 2 == 0 { b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" } else { b"" };
                let (mut stranger, mut heard) = (TcpStream::connect(address).unwrap(), Vec::new());
                _ = stranger.write_all(&[start, &garbage].concat());
                _ = stranger.read_to_end(&mut heard);
                assert!(heard.iter().skip(80).all(|&byte| byte == 0) && heard.len() <= 112, "a greeting and a refusal");
            }
            connect(&workers);
            silent.into_iter().for_each(|mut stranger| assert_eq!(stranger.read_to_end(&mut Vec::new()).unwrap(), 80));
        });
        while !strangers.is_finished() {
            assert_eq!(remote_call(&context, ONE, "Squared", &[&x]).unwrap().item::<f32>().unwrap(), 9.0);
            thread::sleep(Duration::from_millis(2));
        }
    });
}

#[test]
fn through_a_relay_tensors_are_encrypted() {
    let (worker, relay) = (Process::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let value = Tensor::vector(&b"weights!".repeat(500_000));
    thread::scope(|threads| {
        let seen = threads.spawn(|| {
            let (near, far) = (relay.accept().unwrap().0, TcpStream::connect(&worker.address).unwrap());
            let pour = |mut from: &TcpStream, mut to: &TcpStream| {
                let (mut seen, mut bytes) = (Vec::<u8>::new(), [0; 1 << 16]);
                while let Ok(count @ 1..) = from.read(&mut bytes) {
                    seen.extend(&bytes[..count]);
                    _ = to.write_all(&bytes[..count]);
                }
                _ = to.shutdown(std::net::Shutdown::Both);
                seen
            };
            thread::scope(|threads| {
                [(&near, &far), (&far, &near)]
                    .map(|(from, to)| threads.spawn(move || pour(from, to)))
                    .map(|way| way.join().unwrap())
            })
        });
        let context = Context::with_cpus(1).unwrap();
        cluster([relay.local_addr().unwrap()]).connect(&context).unwrap();
        assert!(
            context.copy(&context.tensor(value.clone()), &device(&context, ONE)).unwrap().value().unwrap() == value
        );
        drop(context);
        for seen in seen.join().unwrap() {
            assert!(seen.len() > value.count() && !seen.windows(8).any(|bytes| bytes == b"weights!"));
        }
    });
}

#[test]
fn ops_reach_only_the_paths_that_the_worker_allows() {
    let folder = tempfile::tempdir().unwrap();
    let (allowed, private) = (folder.path().join("allowed"), folder.path().join("private"));
    std::fs::write(&private, "keep out").unwrap();
    let workers = [Process::start_with(|command| command.arg("--allow-path").arg(&allowed)), Process::start()];
    let context = connect(&workers);
    context.allow_path(folder.path(), ringstep::Access::Write).unwrap();
    let [inside, outside] =
        [allowed.join("file"), private].map(|path| context.tensor(Tensor::string(path.to_str().unwrap())));
    let (one, two) = (device(&context, ONE), device(&context, TWO));

    context.op("WriteFile").input(&inside).input(&outside).on(&one).run().unwrap();
    let read = |name: &TensorHandle, on: &Device| context.op("ReadFile").input(name).on(on).run_one()?.value();
    assert_eq!(read(&inside, &one), outside.value());
    assert_fails(read(&outside, &one), Code::PermissionDenied, "--allow-path");
    assert_fails(read(&inside, &two), Code::PermissionDenied, "--allow-path");
    assert_fails(
        context.op("WriteFile").input(&outside).input(&inside).on(&one).run(),
        Code::PermissionDenied,
        "write",
    );
}

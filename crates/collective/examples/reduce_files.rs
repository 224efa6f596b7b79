//! A program that launches itself, and all-reduces files. The tests compare its results with TensorFlow's.
//!
//! Usage: `reduce_files FOLDER auto|tcp MEMBERS...`, with a count of members for each process. Line i of
//! `FOLDER/cases` is `DTYPE MERGE FINISH OFFSET...`, and for it member m reduces `FOLDER/i.m` into `FOLDER/i.m.out`.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use ringstep_collective::launch::{Job, Ticket};
use ringstep_collective::{Call, Finish, Group, Merge, Reduction, Subdivisions};
use ringstep_tensor::DType;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

fn main() -> Outcome {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [folder, transport, members @ ..] = &arguments[..] else {
        return Err("usage: reduce_files FOLDER auto|tcp MEMBERS...".into());
    };
    let Some(ticket) = Ticket::of_this_process()? else {
        let program = env::current_exe()?;
        return Ok(Job::new(members.len())?.run(|| {
            let mut worker = Command::new(&program);
            worker.args(&arguments);
            worker
        })?);
    };
    let members = ticket.join(transport.parse()?, members[ticket.rank()].parse()?)?;
    thread::scope(|scope| {
        let start = |member| scope.spawn(move || reduce_all(&member, Path::new(folder)));
        let threads = Vec::from_iter(members.into_iter().map(start));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no member panics"))
    })
}

fn reduce_all(member: &Group, folder: &Path) -> Outcome {
    for (index, line) in fs::read_to_string(folder.join("cases"))?.lines().enumerate() {
        let [dtype, merge, finish, offsets @ ..] = &Vec::from_iter(line.split(' '))[..] else {
            return Err(format!("not a case: {line}").into());
        };
        let dtype = DType::from_name(dtype).filter(|dtype| dtype.is_plain()).ok_or("not a dtype of numbers")?;
        let subdivisions = Subdivisions::Offsets(offsets.iter().map(|text| text.parse()).collect::<Result<_, _>>()?);
        let reduction = Reduction { merge: Merge::from_name(merge)?, finish: Finish::from_name(finish)?, subdivisions };

        let name = format!("{index}.{}", member.rank());
        let mut data = fs::read(folder.join(&name))?;
        let shape = [data.len() / dtype.size()];
        member.all_reduce(&mut data, &Call::new(dtype, &shape), &reduction)?;
        fs::write(folder.join(name + ".out"), data)?;
    }
    Ok(())
}

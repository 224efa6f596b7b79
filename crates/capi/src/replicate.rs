//! The replicate rewrite, on a session's graph.

use std::ffi::c_int;

use ringstep::{Replication, Result};

use crate::boundary::{fill, given, items};
use crate::graph::{Copied, TF_Operation, TF_Output};
use crate::session::TF_Session;
use crate::status::{TF_Status, report};

/// The handles of a rewritten graph. Each list goes replica by replica.
struct Rewritten {
    inputs: Vec<TF_Output>,
    outputs: Vec<TF_Output>,
    enqueues: Vec<*mut TF_Operation>,
    shutdown: TF_Output,
}

impl TF_Session {
    fn replicate(
        &self,
        replicas: c_int,
        inputs: &[TF_Output],
        outputs: &[TF_Output],
        infeed: bool,
    ) -> Result<Rewritten> {
        let mut graph = self.graph.lock();
        let mut copied = self.copied.lock();
        copied.catch_up(&graph, &self.session)?;
        let names = |tensors: &[TF_Output]| -> Result<Vec<String>> {
            tensors.iter().map(|&tensor| Ok(graph.name_of(graph.port(tensor)?).into())).collect()
        };
        let mut request = Replication::new(&[], &[]);
        (request.inputs, request.outputs) = (names(inputs)?, names(outputs)?);
        (request.replicas, request.infeed) = (replicas.max(0) as usize, infeed);
        let names = self.session.replicate(&request)?;
        graph.become_like(self.session.graph().node)?;
        *copied = Copied::all_of(&graph);

        let handle = |name: &String| graph.find(name).map(|port| graph.handle(port));
        Ok(Rewritten {
            inputs: names.inputs.iter().flatten().map(handle).collect::<Result<_>>()?,
            outputs: names.outputs.iter().flatten().map(handle).collect::<Result<_>>()?,
            enqueues: names.enqueues.iter().map(|name| Ok(handle(name)?.oper)).collect::<Result<_>>()?,
            shutdown: handle(&names.shutdown)?,
        })
    }
}

/// Rewrites the session's graph so that what lies between `inputs` and `outputs` runs on each of some replicas. It
/// returns the node for `TF_ShutdownTPUExecution`. TensorFlow has no such function.
///
/// `new_inputs` and `new_outputs` get the tensors to feed and to fetch, replica by replica; the first may be null. If
/// `enqueues` is not null the inputs travel by infeed, and it gets each replica's node that enqueues them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetupReplicatedExecution(
    session: Option<&TF_Session>,
    num_replicas: c_int,
    num_inputs: c_int,
    inputs: *const TF_Output,
    num_outputs: c_int,
    outputs: *const TF_Output,
    new_inputs: *mut TF_Output,
    new_outputs: *mut TF_Output,
    enqueues: *mut *mut TF_Operation,
    status: Option<&mut TF_Status>,
) -> TF_Output {
    // SAFETY: the caller gives arrays of these lengths, and those for results have as many items for each replica.
    report(status, || unsafe {
        fill(enqueues, num_replicas, std::iter::repeat(std::ptr::null_mut()));
        let (inputs, outputs) = (items(inputs, num_inputs), items(outputs, num_outputs));
        let rewritten = given(session, "session")?.replicate(num_replicas, inputs, outputs, !enqueues.is_null())?;
        fill(new_inputs, rewritten.inputs.len(), rewritten.inputs);
        fill(new_outputs, rewritten.outputs.len(), rewritten.outputs);
        fill(enqueues, num_replicas, rewritten.enqueues);
        Ok(rewritten.shutdown)
    })
}

/// `TF_SetupReplicatedExecution` with one replica, which is fed through the original inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetupTPUExecution(
    session: Option<&TF_Session>,
    num_inputs: c_int,
    inputs: *const TF_Output,
    num_outputs: c_int,
    outputs: *const TF_Output,
    new_outputs: *mut TF_Output,
    enqueue: *mut *mut TF_Operation,
    status: Option<&mut TF_Status>,
) -> TF_Output {
    let new_inputs = std::ptr::null_mut();
    // SAFETY: the caller gives the same arrays as that asks for.
    unsafe {
        TF_SetupReplicatedExecution(
            session,
            1,
            num_inputs,
            inputs,
            num_outputs,
            outputs,
            new_inputs,
            new_outputs,
            enqueue,
            status,
        )
    }
}

/// Ends every wait for an infeed or outfeed queue, with `TF_CANCELLED`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ShutdownTPUExecution(
    session: Option<&TF_Session>,
    shutdown: TF_Output,
    status: Option<&mut TF_Status>,
) {
    report(status, || given(session, "session")?.run(None, &[], &[], &[shutdown.oper.cast_const()]).map(drop));
}

//! Sessions, and loading a SavedModel into one.

use std::ffi::c_int;
use std::ptr::null_mut;

use parking_lot::Mutex;
use ringstep::{Context, LoadOptions, Model, Result, Session};
use ringstep_tensor::{Context as _, Loans, bail, ensure, error};
use smallvec::SmallVec;

use crate::boundary::{Text, fill, given, items};
use crate::buffer::{TF_Buffer, write_bytes};
use crate::config::{Config, TF_SessionOptions, adopt};
use crate::devices::TF_DeviceList;
use crate::graph::{Copied, TF_Graph, TF_ImportGraphDefOptions, TF_Operation, TF_Output};
use crate::status::{TF_Status, report};
use crate::tensor::TF_Tensor;

pub struct TF_Session {
    pub graph: TF_Graph,
    pub session: Session,
    /// It is only locked under the graph's lock.
    pub copied: Mutex<Copied>,
    config: Config,
}

impl TF_Session {
    fn new(graph: &TF_Graph, session: Session, copied: Copied, config: Config) -> Option<Box<Self>> {
        adopt(session.context());
        Some(Self { graph: graph.clone(), session, copied: copied.into(), config }.into())
    }

    /// Runs a step. The results are the caller's to change.
    #[allow(clippy::vec_box, reason = "each box is handed to the caller as a pointer")]
    pub fn run(
        &self,
        run_options: Option<&TF_Buffer>,
        feeds: &[(TF_Output, &TF_Tensor)],
        fetches: &[TF_Output],
        targets: &[*const TF_Operation],
    ) -> Result<Vec<Box<TF_Tensor>>> {
        // Declared first, so that the step's own tensors are gone when the loans end.
        let mut loans = Loans::default();
        let mut step = self.session.step().with_any_shapes();
        if let Some(timeout) = self.config.timeout(run_options)? {
            step = step.timeout(timeout);
        }
        let (graph, mut dtypes) = (self.graph.lock(), SmallVec::<[_; 8]>::new());
        self.copied.lock().catch_up(&graph, &self.session)?;
        for &(tensor, value) in feeds {
            step = step.feed(&graph.name_of(graph.port(tensor)?), value.lent(&mut loans)?);
        }
        for &tensor in fetches {
            let port = graph.port(tensor)?;
            dtypes.push(graph.dtype_of(port));
            step = step.fetch(&graph.name_of(port));
        }
        for &target in targets {
            step = step.target(&graph[graph.position_of(target)?].node.name);
        }
        drop(graph);
        step.run()?.into_iter().zip(dtypes).map(|(value, dtype)| TF_Tensor::owning(value, dtype)).collect()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewSession(
    graph: Option<&TF_Graph>,
    options: Option<&TF_SessionOptions>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Session>> {
    report(status, || {
        let config = TF_SessionOptions::config(options)?;
        let session = Session::new(&Context::new(&config.context_options())?);
        Ok(TF_Session::new(given(graph, "graph")?, session, Copied::default(), config))
    })
}

/// The model's own ops may read only its folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadSessionFromSavedModel(
    options: Option<&TF_SessionOptions>,
    _run_options: Option<&TF_Buffer>,
    folder: Text,
    tags: *const Text,
    num_tags: c_int,
    graph: Option<&TF_Graph>,
    meta_graph_def: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Session>> {
    report(status, || {
        let (config, graph, mut wanted) =
            (TF_SessionOptions::config(options)?, given(graph, "graph")?, LoadOptions::default());
        (wanted.threads, wanted.cpu_devices) = (config.threads(), config.cpu_devices());
        // SAFETY: the caller gives this many tags.
        wanted.tags = unsafe { items(tags, num_tags) }.iter().map(|tag| tag.read().into()).collect();
        folder.path().metadata().context(|| folder.read())?;
        let model = Model::load_with(folder.path(), &wanted)?;
        let meta_graph = model.file().stored_meta_graph();
        let meta_graph = meta_graph.ok_or_else(|| error!(NotFound, "{} is not a SavedModel", folder.read()))?;
        let (session, mut copied, mut state) = (model.session()?, Copied::default(), graph.lock());
        adopt(session.context());
        copied.catch_up(&state, &session)?;
        state.import((**model.file().graph()).clone(), &TF_ImportGraphDefOptions::default())?;
        if meta_graph_def.is_some() {
            write_bytes(meta_graph_def, &*meta_graph)?;
        }
        Ok(TF_Session::new(graph, session, Copied::all_of(&state), config))
    })
}

/// Steps that are running end with `TF_CANCELLED`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CloseSession(session: Option<&TF_Session>, status: Option<&mut TF_Status>) {
    report(status, || given(session, "session").map(|session| session.session.close()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteSession(session: Option<Box<TF_Session>>, status: Option<&mut TF_Status>) {
    report(status, || {
        drop(session);
        Ok(())
    });
}

/// Of `run_options` it honours `timeout_in_ms`. `run_metadata` gets an empty message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionRun(
    session: Option<&TF_Session>,
    run_options: Option<&TF_Buffer>,
    inputs: *const TF_Output,
    input_values: *const *mut TF_Tensor,
    num_inputs: c_int,
    outputs: *const TF_Output,
    output_values: *mut *mut TF_Tensor,
    num_outputs: c_int,
    targets: *const *const TF_Operation,
    num_targets: c_int,
    run_metadata: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives arrays of these lengths, and tensors that live.
        let (inputs, values, fetches, targets) = unsafe {
            fill(output_values, num_outputs, std::iter::repeat(null_mut()));
            let values = items(input_values, num_inputs).iter().map(|value| given(value.as_ref(), "value of an input"));
            (items(inputs, num_inputs), values, items(outputs, num_outputs), items(targets, num_targets))
        };
        let feeds = inputs.iter().zip(values).map(|(&tensor, value)| Ok((tensor, value?)));
        let feeds = feeds.collect::<Result<SmallVec<[_; 8]>>>()?;
        ensure!(feeds.len() as c_int == num_inputs.max(0), "the inputs or their values are a null pointer");
        if fetches.is_empty() && targets.is_empty() {
            bail!(InvalidArgument, "a step needs at least one output or target");
        }
        if run_metadata.is_some() {
            write_bytes(run_metadata, [])?;
        }
        let results = given(session, "session")?.run(run_options, &feeds, fetches, targets)?;
        // SAFETY: as above.
        unsafe { fill(output_values, num_outputs, results.into_iter().map(Box::into_raw)) };
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SessionListDevices(
    session: Option<&TF_Session>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_DeviceList>> {
    report(status, || Ok(TF_DeviceList::of(given(session, "session")?.session.context())))
}

//! Executors.

use std::ffi::c_int;

use ringstep::Executor;

use super::context::TFE_Context;
use crate::boundary::given;
use crate::status::{TF_Status, report};

pub struct TFE_Executor(Executor);

/// Only `is_async` has a meaning.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewExecutor(
    is_async: bool,
    _streaming_enqueue: bool,
    _in_flight_limit: c_int,
) -> Box<TFE_Executor> {
    TFE_Executor(if is_async { Executor::asynchronous() } else { Executor::synchronous() }).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_DeleteExecutor(executor: Option<Box<TFE_Executor>>) {
    drop(executor);
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ExecutorIsAsync(executor: &TFE_Executor) -> bool {
    executor.0.is_asynchronous()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ExecutorWaitForAllPendingNodes(executor: Option<&TFE_Executor>, status: Option<&mut TF_Status>) {
    report(status, || given(executor, "executor")?.0.wait());
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ExecutorClearError(executor: &TFE_Executor) {
    executor.0.clear_error();
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextSetExecutorForThread(context: &TFE_Context, executor: Option<&TFE_Executor>) {
    context.runtime().set_executor(executor.map(|executor| executor.0.clone()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextGetExecutorForThread(context: &TFE_Context) -> Box<TFE_Executor> {
    TFE_Executor(context.runtime().executor()).into()
}

/// It waits for the calling thread's executor, and clears its error.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextAsyncWait(context: Option<&TFE_Context>, status: Option<&mut TF_Status>) {
    report(status, || {
        let executor = given(context, "context")?.runtime().executor();
        executor.wait().inspect_err(|_| executor.clear_error())
    });
}

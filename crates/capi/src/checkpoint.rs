//! Reading a checkpoint's tensors by name.

use std::ffi::{CString, c_char, c_int};

use ringstep::{Result, Tensor};
use ringstep_format::Checkpoint;
use ringstep_tensor::ensure;

use crate::boundary::{Text, c_string, fill};
use crate::status::{TF_Status, report};
use crate::tensor::{TF_DataType, TF_Tensor};

pub struct TF_CheckpointReader {
    checkpoint: Checkpoint,
    keys: Vec<CString>,
}

impl TF_CheckpointReader {
    fn get(&self, key: Text) -> Result<&Tensor> {
        self.checkpoint.get(&key.read())
    }
}

/// It reads and verifies the whole checkpoint.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewCheckpointReader(
    prefix: Text,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_CheckpointReader>> {
    report(status, || {
        let checkpoint = Checkpoint::read(prefix.path())?;
        Ok(Some(TF_CheckpointReader { keys: checkpoint.keys().map(c_string).collect(), checkpoint }.into()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteCheckpointReader(reader: Option<Box<TF_CheckpointReader>>) {
    drop(reader);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CheckpointReaderSize(reader: &TF_CheckpointReader) -> c_int {
    reader.keys.len() as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CheckpointReaderGetVariable(reader: &TF_CheckpointReader, index: c_int) -> *const c_char {
    reader.keys.get(index as usize).map(|key| key.as_ptr()).unwrap_or_default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CheckpointReaderHasTensor(reader: &TF_CheckpointReader, key: Text) -> c_int {
    reader.keys.binary_search_by(|held| held.as_c_str().cmp(key.c_str())).is_ok().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CheckpointReaderGetVariableDataType(reader: &TF_CheckpointReader, key: Text) -> TF_DataType {
    reader.get(key).map_or(0, |tensor| tensor.dtype() as TF_DataType)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CheckpointReaderGetVariableNumDims(reader: &TF_CheckpointReader, key: Text) -> c_int {
    reader.get(key).map_or(-1, |tensor| tensor.shape().rank() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableShape(
    reader: &TF_CheckpointReader,
    key: Text,
    dims: *mut i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        let shape = reader.get(key)?.shape();
        ensure!(shape.rank() as c_int == num_dims, "the shape {shape} does not have {num_dims} axes");
        // SAFETY: the caller gives this much room.
        unsafe { fill(dims, num_dims, shape.iter().map(|&size| size as i64)) };
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CheckpointReaderGetTensor(
    reader: &TF_CheckpointReader,
    key: Text,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    report(status, || {
        reader.get(key).and_then(|tensor| TF_Tensor::owning(tensor.clone(), tensor.dtype() as _)).map(Some)
    })
}

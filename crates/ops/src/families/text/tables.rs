//! Lookup tables. The runtime runs these, as it owns the tables and knows which files may be read.

use crate::Kernel::Runtime;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "AnonymousHashTable() -> (table_handle: resource) {key_dtype: type, value_dtype: type}",
        "AnonymousMutableDenseHashTable(empty_key: key_dtype, deleted_key: key_dtype) -> (table_handle: resource) \
         {key_dtype: type, value_dtype: type, value_shape: shape = [], initial_num_buckets: int = 131072, \
         max_load_factor: float = 0.8}",
        "AnonymousMutableHashTable() -> (table_handle: resource) {key_dtype: type, value_dtype: type}",
        "AnonymousMutableHashTableOfTensors() -> (table_handle: resource) {key_dtype: type, value_dtype: type, \
         value_shape: shape = []}",
        "HashTable() -> (table_handle: ref string) {container: string = '', shared_name: string = '', \
         use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type}",
        "HashTableV2() -> (table_handle: resource) {container: string = '', shared_name: string = '', \
         use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type}",
        "InitializeTable(table_handle: ref string, keys: Tkey, values: Tval) {Tkey: type, Tval: type}",
        "InitializeTableFromTextFile(table_handle: ref string, filename: string) {key_index: int, value_index: int, \
         vocab_size: int = -1, delimiter: string = '\t', offset: int = 0}",
        "InitializeTableFromTextFileV2(table_handle: resource, filename: string) {key_index: int, value_index: int, \
         vocab_size: int = -1, delimiter: string = '\t', offset: int = 0}",
        "InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval) {Tkey: type, Tval: type}",
        "LookupTableExport(table_handle: ref string) -> (keys: Tkeys, values: Tvalues) {Tkeys: type, Tvalues: type}",
        "LookupTableExportV2(table_handle: resource) -> (keys: Tkeys, values: Tvalues) {Tkeys: type, Tvalues: type}",
        "LookupTableFind(table_handle: ref string, keys: Tin, default_value: Tout) -> (values: Tout) {Tin: type, \
         Tout: type}",
        "LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> (values: Tout) {Tin: type, \
         Tout: type}",
        "LookupTableImport(table_handle: ref string, keys: Tin, values: Tout) {Tin: type, Tout: type}",
        "LookupTableImportV2(table_handle: resource, keys: Tin, values: Tout) {Tin: type, Tout: type}",
        "LookupTableInsert(table_handle: ref string, keys: Tin, values: Tout) {Tin: type, Tout: type}",
        "LookupTableInsertV2(table_handle: resource, keys: Tin, values: Tout) {Tin: type, Tout: type}",
        "LookupTableRemoveV2(table_handle: resource, keys: Tin) {Tin: type}",
        "LookupTableSize(table_handle: ref string) -> (size: int64)",
        "LookupTableSizeV2(table_handle: resource) -> (size: int64)",
        "MutableDenseHashTable(empty_key: key_dtype) -> (table_handle: ref string) {container: string = '', \
         shared_name: string = '', use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type, \
         value_shape: shape = [], initial_num_buckets: int = 131072, max_load_factor: float = 0.8}",
        "MutableDenseHashTableV2(empty_key: key_dtype, deleted_key: key_dtype) -> (table_handle: resource) \
         {container: string = '', shared_name: string = '', use_node_name_sharing: bool = false, key_dtype: type, \
         value_dtype: type, value_shape: shape = [], initial_num_buckets: int = 131072, \
         max_load_factor: float = 0.8}",
        "MutableHashTable() -> (table_handle: ref string) {container: string = '', shared_name: string = '', \
         use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type}",
        "MutableHashTableOfTensors() -> (table_handle: ref string) {container: string = '', \
         shared_name: string = '', use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type, \
         value_shape: shape = []}",
        "MutableHashTableOfTensorsV2() -> (table_handle: resource) {container: string = '', \
         shared_name: string = '', use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type, \
         value_shape: shape = []}",
        "MutableHashTableV2() -> (table_handle: resource) {container: string = '', shared_name: string = '', \
         use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type}",
    ] {
        ops.declare(declaration, Runtime);
    }
}

//! `nearwarp._native`. The package's Python code documents each call, and puts arrays into the forms taken here.

mod call;
mod device;
mod dlpack;
mod files;
mod filter;
mod fork;
mod functions;
mod index;
mod input;
mod keys;
mod kmeans;
mod lists;
mod output;
mod returned;
mod segmented;
mod settings;
mod turns;
mod warnings;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::device::{Device, LentDevice};
    #[pymodule_export]
    use crate::files::{read_vectors, shard_files, write_file};
    #[pymodule_export]
    use crate::filter::Filter;
    #[pymodule_export]
    use crate::functions::{
        check_rounding, command, groups_and_keep, knn, knn_at_recall, merge, pairs_within, select_k,
    };
    #[pymodule_export]
    use crate::index::Index;
    #[pymodule_export]
    use crate::input::Tensor;
    #[pymodule_export]
    use crate::keys::KeyTable;
    #[pymodule_export]
    use crate::kmeans::{KMeans, Resident};
    #[pymodule_export]
    use crate::lists::Lists;
    #[pymodule_export]
    use crate::output::Array;
    #[pymodule_export]
    use crate::segmented::{farthest_points, first_within, segmented, segmented_edges};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        let stop_freeing = wrap_pyfunction!(crate::returned::stop_freeing, module)?;
        module.py().import("atexit")?.call_method1("register", (stop_freeing,)).map(drop)
    }
}

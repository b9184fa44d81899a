//! `nearwarp._native`. The package's Python code documents each call, and puts arrays into the forms taken here.

mod call;
mod device;
mod dlpack;
mod files;
mod fork;
mod functions;
mod index;
mod input;
mod kmeans;
mod output;
mod segmented;
mod settings;
mod warnings;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::files::{read_vectors, shard_files, write_file};
    #[pymodule_export]
    use crate::functions::{check_rounding, command, knn, merge, select_k};
    #[pymodule_export]
    use crate::index::Index;
    #[pymodule_export]
    use crate::input::Tensor;
    #[pymodule_export]
    use crate::kmeans::{KMeans, Resident};
    #[pymodule_export]
    use crate::output::Array;
    #[pymodule_export]
    use crate::segmented::segmented;
    #[pymodule_export]
    use crate::settings::Filter;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

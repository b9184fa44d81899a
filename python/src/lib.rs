//! `nearwarp._native`. The package's Python code documents each call, and puts arrays into the forms taken here.

mod call;
mod device;
mod dlpack;
mod functions;
mod index;
mod input;
mod kmeans;
mod output;
mod segmented;
mod settings;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::functions::{command, knn, merge, read_vectors, select_k, shard_files};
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

//! A graph index in a file. What its build measured is kept, so that searches of it stay the same.

use super::Cagra;
use super::params::CagraParams;
use super::rows::graph_rows;
use crate::backend::ops_of;
use crate::base::{BuildAlgo, Compression, MAX_GRAPH_DEGREE, MAX_GRAPH_ROWS, Result};
use crate::device::Device;
use crate::io::index_file::{DenseSections, Header, Reader, Writer, code_of, corrupt, from_code};
use crate::store::{DeviceGraph, SearchGraph};

const BUILDERS: &[Option<BuildAlgo>] =
    &[None, Some(BuildAlgo::Exact), Some(BuildAlgo::Clusters), Some(BuildAlgo::IvfPq), Some(BuildAlgo::NnDescent)];
const COMPRESSIONS: &[Option<Compression>] =
    &[None, Some(Compression::None), Some(Compression::Bits8), Some(Compression::Bits4)];

impl Cagra {
    pub(super) fn write_sections(&self, header: &Header, out: &mut Writer) -> Result<()> {
        let graph = &self.graph;
        let asked = &self.asked;
        let settings = [
            asked.graph_degree.unwrap_or(0) as u64,
            asked.intermediate_graph_degree.unwrap_or(0) as u64,
            code_of(BUILDERS, asked.build_algo),
            code_of(COMPRESSIONS, asked.compression),
            asked.seed,
        ];
        out.section(b"ASKD", &settings)?;
        let (algo, intermediate) = self.built.unzip();
        let description = [
            graph.edges.degree as u64,
            intermediate.unwrap_or(0) as u64,
            graph.default_itopk as u64,
            self.untuned as u64,
            graph.landmarks.len() as u64,
            code_of(BUILDERS, algo),
            code_of(COMPRESSIONS, Some(graph.compression())),
        ];
        out.section(b"GRPH", &description)?;
        out.section(b"MARK", &self.device().read(&graph.landmarks.nodes)?)?;
        if let Some(compact) = &graph.compact {
            out.section(b"SCAL", &[&[compact.scale], &compact.centre[..header.dim]].concat())?;
        }
        let edges = Some((graph.edges.targets.clone(), graph.edges.degree));
        DenseSections { rows: graph.rows.matrix.clone(), ids: graph.ids.clone(), edges }.write(header, out)
    }

    /// Reads the sections that follow the header.
    pub fn read(device: &Device, header: &Header, input: &mut Reader) -> Result<Self> {
        let ops = ops_of(device);
        let asked = read_settings(header, input)?;
        let [degree, intermediate, default_itopk, untuned, landmarks, algo, compression] = input.words(b"GRPH")?;
        let has_edges = degree > 0 || header.rows <= 1;
        if !has_edges
            || degree > MAX_GRAPH_DEGREE
            || header.rows > MAX_GRAPH_ROWS
            || (header.rows > 0) != (landmarks > 0)
            || !(1..=1024).contains(&default_itopk)
        {
            return Err(corrupt("section GRPH describes no graph of these rows"));
        }
        let landmarks = input.numbers(b"MARK", landmarks, header.rows)?;
        let built = from_code(BUILDERS, algo, "builder")?.map(|algo| (algo, intermediate));
        let compression = from_code(COMPRESSIONS, compression, "compression")?;
        let compression = compression.filter(|compression| *compression != Compression::None);
        let scale_and_centre = compression.map(|_| input.finite(b"SCAL", 1 + header.dim)).transpose()?;
        let DenseSections { rows, ids, edges } = DenseSections::read(device, header, Some(degree), input)?;

        let rows = graph_rows(device, rows.view(), header.metric, None)?;
        let (targets, _) = edges.expect("edges were asked for");
        let edges = DeviceGraph { targets, nodes: header.rows, degree };
        let compact = match compression.zip(scale_and_centre) {
            Some((compression, values)) => Some(ops.compress_with(&rows, compression, &values[1..], values[0])?),
            None => None,
        };
        let landmarks = ops.landmarks_at(&rows, &landmarks)?;
        let graph = SearchGraph { rows, ids, edges, landmarks, compact, default_itopk };
        Ok(Self { untuned, ..Self::new(graph, built, asked) })
    }
}

/// Reads the settings that the index was built with.
fn read_settings(header: &Header, input: &mut Reader) -> Result<CagraParams> {
    let [degree, intermediate, algo, compression, seed] = input.words(b"ASKD")?;
    let mut asked = CagraParams::new(header.metric).storage(header.storage).seed(seed as u64);
    // A file of version 1 may ask for degrees past the limits, if it had too few rows to reach them.
    asked.graph_degree = (degree > 0).then_some(degree.min(MAX_GRAPH_DEGREE));
    asked.intermediate_graph_degree = (intermediate > 0).then_some(intermediate.min(2 * MAX_GRAPH_DEGREE));
    asked.build_algo = from_code(BUILDERS, algo, "builder")?;
    asked.compression = from_code(COMPRESSIONS, compression, "compression")?;
    asked.degrees(header.rows)?;
    Ok(asked)
}

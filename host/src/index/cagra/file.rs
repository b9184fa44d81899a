//! A graph index in a file. What its build measured is kept, so that searches of it stay the same.

use super::Cagra;
use super::params::CagraParams;
use super::rows::{edge_column, graph_rows};
use super::tuning::compress;
use crate::backend::{compress_rows, ops_of};
use crate::base::{BuildAlgo, Compression, MAX_GRAPH_DEGREE, MAX_GRAPH_ROWS, Result};
use crate::index::Opening;
use crate::index::dense::{DenseShape, write_pieces};
use crate::index::far_queries::FarLimit;
use crate::io::index_file::{Header, Reader, Writer, code_of, corrupt, from_code};
use crate::store::{Column, CompactRows, DeviceGraph, GraphRows, SearchGraph};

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
            self.drift.changed as u64,
            graph.landmarks.len() as u64,
            code_of(BUILDERS, algo),
            code_of(COMPRESSIONS, Some(graph.compression())),
        ];
        out.section(b"GRPH", &description)?;
        out.section(b"COPY", &[u64::from(graph.has_copies)])?;
        self.far_limit.write(out)?;
        out.section(b"MARK", &self.numbered_landmarks())?;
        if let Some(compact) = &graph.compact {
            out.section(b"SCAL", &[&[compact.scale], &compact.centre[..header.dim]].concat())?;
        }
        write_pieces(&self.store, header, out, |nodes, out| out.section(b"EDGE", &self.numbered_edges(nodes)?))
    }

    /// Reads the sections that follow the header.
    pub fn read(opening: &mut Opening) -> Result<Self> {
        let Opening { device, header, .. } = *opening;
        let input = &mut *opening.input;
        let ops = ops_of(device);
        let asked = read_settings(&header, input)?;
        let [degree, intermediate, default_itopk, untuned, landmarks, algo, compression] = input.words(b"GRPH")?;
        let has_edges = degree > 0 || header.rows <= 1;
        if !has_edges
            || degree > MAX_GRAPH_DEGREE
            || header.rows > MAX_GRAPH_ROWS
            || (header.rows > 0) != (landmarks > 0)
            || !(1..=SearchGraph::WIDEST_ITOPK).contains(&default_itopk)
        {
            return Err(corrupt("section GRPH describes no graph of these rows"));
        }
        let [copies] = if input.version >= 3 { input.words(b"COPY")? } else { [0] };
        let has_copies = from_code(&[false, true], copies, "answer to whether rows have copies")?;
        let far_limit = FarLimit::read(input)?;
        let landmarks = input.numbers(b"MARK", landmarks, header.rows)?;
        let built = from_code(BUILDERS, algo, "builder")?.map(|algo| (algo, intermediate));
        let compression = from_code(COMPRESSIONS, compression, "compression")?;
        let compression = compression.filter(|compression| *compression != Compression::None);
        let scale_and_centre = compression.map(|_| input.finite(b"SCAL", 1 + header.dim)).transpose()?;

        let code_bytes = compression.and_then(|compression| CompactRows::code_size(compression, header.dim));
        let code_column = Column::Codes.of(code_bytes.map_or(0, |(_, bytes)| bytes));
        let payload = &[edge_column(degree), code_column];
        let shape = DenseShape { metric: header.metric, alignment: GraphRows::ALIGNMENT, payload };
        let mut store = shape.read(opening, Some(edge_column(degree)), |store, piece, input| {
            let edges = input.numbers(b"EDGE", piece.len() * degree, header.rows)?;
            let place = store.rows.columns.of(Column::Edges).slice(piece.start * degree..piece.end * degree);
            device.blocking(|work| work.upload(&place, &edges))
        })?;
        let rows = graph_rows(&store, header.metric);
        let edges =
            DeviceGraph { targets: store.rows.columns.of(Column::Edges), nodes: header.rows, degree, patch: None };
        let landmarks = ops.landmarks_at(&rows, &landmarks)?;
        let mut graph = SearchGraph { default_itopk, has_copies, ..SearchGraph::new(rows, edges, landmarks) };
        if let Some((compression, values)) = compression.zip(scale_and_centre) {
            store.rows.columns.replace(code_column)?;
            let codes = store.rows.columns.of(Column::Codes);
            graph.compact = Some(compress_rows(&graph.rows, compression, &values[1..], values[0], codes)?);
        } else if graph.rows.matrix.is_in_file() {
            // A walk cannot read a file, so it needs codes.
            graph.compact = compress(&mut store, &graph.rows, Compression::Bits8)?;
        }
        let mut index = Self::new(graph, store, built, asked);
        index.drift.changed = untuned;
        index.far_limit = far_limit;
        Ok(index)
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

//! A graph index in a file. What its build measured is kept, so that searches of it stay the same.

use super::codes::Codes;
use super::graph::DeviceGraph;
use super::landmarks::Landmarks;
use super::rows::StoredRows;
use super::{BuildAlgo, Cagra, CagraParams, Compression};
use crate::file::{Dense, Header, Reader, Writer, code_of, corrupt, from_code};
use crate::index::Engine;
use crate::limits::{MAX_GRAPH_DEGREE, MAX_GRAPH_ROWS};
use crate::{Device, Result};

const BUILDERS: &[Option<BuildAlgo>] =
    &[None, Some(BuildAlgo::Exact), Some(BuildAlgo::Clusters), Some(BuildAlgo::IvfPq), Some(BuildAlgo::NnDescent)];
const COMPRESSIONS: &[Option<Compression>] =
    &[None, Some(Compression::None), Some(Compression::Bits8), Some(Compression::Bits4)];

impl Cagra {
    pub(super) fn write_file(&self, out: &mut Writer) -> Result<()> {
        let (header, asked) = (out.start(Header::of(self, self.rows.matrix.element_type()))?, &self.asked);
        let degrees = [asked.graph_degree, asked.intermediate_graph_degree].map(|degree| degree.unwrap_or(0) as u64);
        out.section(
            b"ASKD",
            &[
                degrees[0],
                degrees[1],
                code_of(BUILDERS, asked.build_algo),
                code_of(COMPRESSIONS, asked.compression),
                asked.seed,
            ],
        )?;
        let (algo, intermediate) = self.built.unzip();
        let sizes =
            [self.graph.degree, intermediate.unwrap_or(0), self.default_itopk, self.untuned, self.landmarks.len()]
                .map(|size| size as u64);
        out.section(
            b"GRPH",
            &[&sizes[..], &[code_of(BUILDERS, algo), code_of(COMPRESSIONS, Some(self.compression()))]].concat(),
        )?;
        out.section(b"MARK", &self.device().read::<u32>(&self.landmarks.nodes)?)?;
        if let Some(codes) = &self.codes {
            out.section(b"SCAL", &[&[codes.scale], &codes.centre[..self.dim()]].concat())?;
        }
        let edges = Some((self.graph.targets.clone(), self.graph.degree));
        Dense { rows: self.rows.matrix.clone(), ids: self.ids.clone(), edges }.write(&header, out)
    }

    pub(crate) fn read(device: &Device, header: &Header, input: &mut Reader) -> Result<Self> {
        let [asked_degree, asked_intermediate, asked_algo, asked_compression, seed] = input.words(b"ASKD")?;
        let mut asked = CagraParams::new(header.metric).storage(header.storage).seed(seed as u64);
        // A file of version 1 may ask for degrees past the limits, if it had too few rows to reach them.
        asked.graph_degree = (asked_degree > 0).then_some(asked_degree.min(MAX_GRAPH_DEGREE));
        asked.intermediate_graph_degree =
            (asked_intermediate > 0).then_some(asked_intermediate.min(2 * MAX_GRAPH_DEGREE));
        (asked.build_algo, asked.compression) =
            (from_code(BUILDERS, asked_algo, "builder")?, from_code(COMPRESSIONS, asked_compression, "compression")?);
        asked.degrees(header.rows)?;
        let [degree, intermediate, default_itopk, untuned, landmarks, algo, compression] = input.words(b"GRPH")?;
        let (has_edges, has_rows) = (degree > 0 || header.rows <= 1, header.rows > 0);
        if !has_edges
            || degree > MAX_GRAPH_DEGREE
            || header.rows > MAX_GRAPH_ROWS
            || has_rows != (landmarks > 0)
            || !(1..=1024).contains(&default_itopk)
        {
            return Err(corrupt("section GRPH describes no graph of these rows"));
        }
        let (landmarks, algo) =
            (input.numbers(b"MARK", landmarks, header.rows)?, from_code(BUILDERS, algo, "builder")?);
        let compression = from_code(COMPRESSIONS, compression, "compression")?
            .filter(|compression| *compression != Compression::None);
        let scaling = compression.map(|_| input.finite(b"SCAL", 1 + header.dim)).transpose()?;
        let Dense { rows, ids, edges } = Dense::read(device, header, Some(degree), input)?;
        let (rows, (targets, _)) =
            (StoredRows::new(device, rows.view(), header.metric, None)?, edges.expect("they were asked for"));
        let codes = compression
            .zip(scaling)
            .map(|(compression, scaling)| Codes::with(&rows, compression, &scaling[1..], scaling[0]))
            .transpose()?;
        let (graph, landmarks) =
            (DeviceGraph { targets, nodes: header.rows, degree }, Landmarks::at(&rows, &landmarks)?);
        let built = algo.map(|algo| (algo, intermediate));
        Ok(Self { ids, codes, default_itopk, untuned, built, asked, ..Self::new(rows, graph, landmarks) })
    }
}

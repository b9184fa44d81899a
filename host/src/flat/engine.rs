//! The flat index's part of each verb.

use std::fmt::Debug;
use std::io::Write;

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::ivf::Lists;
use nearwarp_kernels::slots::Slots;

use super::{Exact, Flat};
use crate::device::{Buffer, Work};
use crate::exchange::FaissWriter;
use crate::file::{Dense, Header, Kind, Reader, Writer};
use crate::index::{Change, Engine, Roster, Shuffle};
use crate::{Device, DeviceMatrix, DeviceNeighbors, ExportFormat, Matrix, Metric, Result, SearchParams};

impl Engine for Flat {
    fn device(&self) -> &Device {
        self.rows.device()
    }

    fn kind(&self) -> Kind {
        Kind::Flat
    }

    fn metric(&self) -> Metric {
        self.frame.metric
    }

    fn dim(&self) -> usize {
        self.rows.dim()
    }

    fn len(&self) -> usize {
        self.rows.rows()
    }

    fn memory_size(&self) -> usize {
        self.rows.bytes_held() + self.ids.as_ref().map_or(0, Buffer::bytes) + self.frame.bytes() + self.tiles.bytes()
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn roster_mut(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn slots(&self, work: &mut Work) -> Result<Slots> {
        Ok(Slots {
            ids: Ids { wide: work.view_if(self.ids.as_ref()), ..Ids::ROW_NUMBERS },
            count: self.len() as u32,
            lists: Lists::NONE,
        })
    }

    fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<Box<dyn Debug>> {
        Ok(Box::new(self.exact(params).plan(queries, k, params)))
    }

    fn queue_batch(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        self.exact(params).queue_batch(self.slots(work)?.ids, queries, params, output, work)
    }

    fn scanned<'a>(&'a self, params: &'a SearchParams) -> Option<Exact<'a>> {
        Some(self.exact(params))
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        let (device, storage) = (self.device().clone(), self.rows.element_type());
        let new =
            change.added.map(|(rows, _)| rows.on_device("rows", &device)?.stored_as("rows", storage)).transpose()?;
        let shuffle = Shuffle::new(&device, self.len(), change)?;
        let (rows, ids) = (
            shuffle.rows(&self.rows, new.as_ref(), 1)?,
            shuffle.ids(self.ids.as_ref(), change.added.map(|(_, ids)| ids))?,
        );
        let changed =
            Self::of(rows, ids, self.metric()).map_err(|error| error.about("rows", |row| row - shuffle.kept))?;
        self.take_over(changed);
        Ok(())
    }

    fn rows_in(&self, slots: &[u32]) -> Result<Matrix> {
        self.rows.gather(slots)?.to_host()
    }

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        if format != ExportFormat::Faiss {
            return Err(format.refuse("a flat index: export it to faiss, or build a CAGRA index"));
        }
        let ids = self.ids.as_ref().map(|ids| self.device().read(ids)).transpose()?;
        FaissWriter::new(out, self)?.with_ids(ids.as_deref(), |out| {
            out.flat_head(self.len()).and_then(|()| out.rows(&Vec::from_iter(0..self.len() as u32)))
        })
    }

    fn write(&self, out: &mut Writer) -> Result<()> {
        let header = out.start(Header::of(self, self.rows.element_type()))?;
        Dense { rows: self.rows.clone(), ids: self.ids.clone(), edges: None }.write(&header, out)
    }
}

impl Flat {
    fn exact<'a>(&'a self, params: &'a SearchParams) -> Exact<'a> {
        let (inverse_norms, selection) = (self.tiles.inverse_norms.as_ref(), params.narrowing(self.len()));
        Exact { rows: &self.rows, inverse_norms, frame: &self.frame, tiles: Some(&self.tiles), selection }
    }

    pub(crate) fn read(device: &Device, header: &Header, input: &mut Reader) -> Result<Self> {
        let Dense { rows, ids, .. } = Dense::read(device, header, None, input)?;
        Self::of(rows, ids, header.metric)
    }
}

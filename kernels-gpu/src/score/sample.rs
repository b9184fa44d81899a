//! What a frame is made from: the middle of a sample of rows, and their lengths from there.

use nearwarp_simt::warp::LANES;
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use crate::rows::{Row, Rows};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    pub rows: Rows,
    /// The numbers of [`Self::LEN`] rows, which may repeat.
    pub picks: Global<u32>,
}

impl Sample {
    /// The middle of this many rows lengthens the centred ones by about 2%.
    pub const LEN: u32 = 81;

    fn row(&self, pick: u32) -> Row {
        self.rows.row(self.picks.get(pick).into())
    }
}

/// For each column, medians of three, taken four times over. Unlike the mean, a few huge rows do not move it. A warp
/// owns four columns.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Middle {
    pub sample: Sample,
    pub quads: u32,
    pub centre: Global<[f32; 4]>,
}

kernel!(rows_middle<A>(Middle), threads: 128, blocks: 4, run: middle);

fn middle(Middle { sample, quads, centre }: Middle) {
    let (quad, first) = (block::grid_team::<LANES>(), 3 * warp::lane().min(Sample::LEN / 3 - 1));
    let median = |a: f32, b: f32, c: f32| a.min(b).max(a.max(b).min(c));
    let values = |pick| sample.row(pick).quad(quad.into());
    let (a, b, c, mut middle) = (values(first), values(first + 1), values(first + 2), [0.0; 4]);
    unroll!(column in 4 => {
        middle[column] = median(a[column], b[column], c[column]);
        unroll!(step in [1 3 9] => {
            let ahead = |steps: u32| warp::shuffle_f32(middle[column], (warp::lane() + steps * step as u32) % LANES);
            middle[column] = median(middle[column], ahead(1), ahead(2));
        });
    });
    if quad < quads && warp::lane() == 0 {
        centre.set(quad, middle);
    }
}

/// Each sampled row's squared length, from the centre if there is one. A block of one warp owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lengths {
    pub sample: Sample,
    pub centre: Global<[f32; 4]>,
    pub squares: Global<f64>,
}

kernel!(rows_lengths<A>(Lengths), threads: 32, blocks: 16, run: |Lengths { sample, centre, squares }: Lengths| {
    let (row, mut square) = (sample.row(block::index()), 0.0);
    warp::for_each::<LANES>(sample.rows.quads(), |quad| {
        let (values, origin) = (row.quad(quad.into()), if centre.is_present() { centre.get(quad) } else { [0.0; 4] });
        unroll!(at in 4 => {
            let difference = f64::from(values[at]) - f64::from(origin[at]);
            square += difference * difference;
        });
    });
    let square = warp::team_sum_f64::<LANES>(square);
    if warp::lane() == 0 {
        squares.set(block::index(), square);
    }
});

//! The statistics that a normalization is made from: a robust centre of a sample of rows, their lengths from it, and
//! their extreme values.

use nearwarp_simt::math::round;
use nearwarp_simt::warp::LANES;
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use crate::metric::inverse_norm;
use crate::rows::{Row, Rows};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    pub rows: Rows,
    /// The numbers of [`Self::LEN`] rows, which may repeat. If they are absent, they are evenly spaced among `row_count`.
    pub picks: Global<u32>,
    pub row_count: u32,
    /// Whether the rows are taken at unit length.
    pub is_cosine: bool,
}

impl Sample {
    /// The sample's size. Centring on so few rows leaves the centred rows about 2% longer than the true mean would.
    pub const LEN: u32 = 81;

    fn row(&self, pick: u32) -> Row {
        let evenly_spaced = u64::from(pick) * u64::from(self.row_count) / u64::from(Self::LEN);
        self.rows.row(if self.picks.is_present() { self.picks.get(pick).into() } else { evenly_spaced })
    }

    /// The factor that a row is taken with. A whole warp calls.
    fn factor(&self, pick: u32) -> f32 {
        if self.is_cosine { inverse_norm::<LANES>(self.row(pick), self.rows.quads()) } else { 1.0 }
    }
}

/// Finds a robust centre. For each column it takes medians of three, four levels deep, so a few huge rows do not move
/// it as they would the mean. A warp owns four columns.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RobustCentre {
    pub sample: Sample,
    /// As [`SquaredLengths`] writes them. They are absent if they are all 1.
    pub factors: Global<f32>,
    pub quads: u32,
    pub centre: Global<[f32; 4]>,
}

kernel!(rows_centre<A>(RobustCentre), threads: 128, blocks: 4, run: middle);

fn middle(RobustCentre { sample, factors, quads, centre }: RobustCentre) {
    let quad = block::grid_team::<LANES>();
    let first = 3 * warp::lane().min(Sample::LEN / 3 - 1);
    let median = |a: f32, b: f32, c: f32| a.min(b).max(a.max(b).min(c));
    let values = |pick| {
        let factor = if factors.is_present() { factors.get(pick) } else { 1.0 };
        sample.row(pick).quad(quad.into()).map(|value| value * factor)
    };
    let a = values(first);
    let b = values(first + 1);
    let c = values(first + 2);
    let mut middle = [0.0; 4];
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
pub struct SquaredLengths {
    pub sample: Sample,
    pub centre: Global<[f32; 4]>,
    pub squares: Global<f64>,
    /// If present, receives the factor that each row was taken with.
    pub factors: Global<f32>,
}

kernel!(
    rows_lengths<A>(SquaredLengths), threads: 32, blocks: 16,
    run: |SquaredLengths { sample, centre, squares, factors }: SquaredLengths| {
        let row = sample.row(block::index());
        let factor = sample.factor(block::index());
        let mut square = 0.0;
        warp::for_each::<LANES>(sample.rows.quads(), |quad| {
            let values = row.quad(quad.into());
            let origin = if centre.is_present() { centre.get(quad) } else { [0.0; 4] };
            unroll!(at in 4 => {
                let difference = f64::from(values[at] * factor) - f64::from(origin[at]);
                square += difference * difference;
            });
        });
        let square = warp::team_sum_f64::<LANES>(square);
        if warp::lane() == 0 {
            squares.set(block::index(), square);
            if factors.is_present() {
                factors.set(block::index(), factor);
            }
        }
    }
);

/// What int8's scale is chosen from, for each of some rows. A warp owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extremes {
    pub rows: Rows,
    pub count: u32,
    /// Row `i` of the sample is row `i * step`.
    pub step: u32,
    pub centre: Global<[f32; 4]>,
    pub is_cosine: bool,
    /// Receives the largest magnitude after centring, and under cosine at unit length. Then come the least value and
    /// the greatest, and last the farthest that any value is from a whole number.
    pub extremes: Global<[f32; 4]>,
}

kernel!(rows_extremes<A>(Extremes), threads: 128, blocks: 4, run: extremes);

fn extremes(args: Extremes) {
    let number = block::grid_team::<LANES>();
    let row = args.rows.row(u64::from(number.min(args.count - 1)) * u64::from(args.step));
    let factor = if args.is_cosine { inverse_norm::<LANES>(row, args.rows.quads()) } else { 1.0 };
    let largest = row.largest::<LANES>(factor, args.centre);
    // The least value is found as the greatest of the negated ones.
    let mut greatest = [f32::MIN, f32::MIN, 0.0];
    warp::for_each::<LANES>(args.rows.quads(), |quad| {
        let values = row.quad(quad.into());
        unroll!(column in 4 => {
            // The first value of the quad stands in for any padding.
            let value = if u64::from(4 * quad) + (column as u64) < args.rows.dim { values[column] } else { values[0] };
            let own = [-value, value, (value - round(value)).abs()];
            unroll!(at in [0 1 2] => { greatest[at] = greatest[at].max(own[at]) });
        });
    });
    unroll!(flip in [1 2 4 8 16] => { unroll!(at in [0 1 2] => {
        greatest[at] = greatest[at].max(f32::from_bits(warp::shuffle_xor(greatest[at].to_bits(), flip as u32)));
    }); });
    if number < args.count && warp::lane() == 0 {
        args.extremes.set(number, [largest, -greatest[0], greatest[1], greatest[2]]);
    }
}

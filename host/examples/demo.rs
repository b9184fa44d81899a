//! Makes some vectors, disturbs a few of them, and finds the rows that those came from.

use std::time::Instant;

use nearwarp::{Device, FlatIndex, FlatParams, Matrix, Metric, SearchParams};

fn main() -> nearwarp::Result<()> {
    let device = Device::auto()?;
    let (rows, dim, count) = match device.info().name.as_str() {
        "emulator" => (20_000, 64, 100),
        "cpu" => (100_000, 128, 10_000),
        _ => (1_000_000, 128, 10_000),
    };
    println!("device: {device}");

    let mut random = fastrand::Rng::with_seed(1);
    let base: Vec<f32> = (0..rows * dim).map(|_| random.f32()).collect();
    let queries = base[..count * dim].iter().map(|value| value + 0.1 * random.f32()).collect();
    let base = Matrix::new(base, dim)?;
    let queries = Matrix::new(queries, dim)?;

    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2))?;
    let started = Instant::now();
    let found = index.search(&queries, 5, &SearchParams::new())?;
    println!("searched {rows} rows of {dim} for {count} queries in {:.1?}, loading included", started.elapsed());

    for query in 0..3 {
        println!("query {query}: {:.2?}", found.row(query).collect::<Vec<_>>());
    }
    let recovered = (0..count).filter(|query| found.ids()[query * found.k()] == *query as u64).count();
    println!("{recovered} of {count} queries found the row that they were made from");
    Ok(())
}

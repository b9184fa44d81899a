//! Scanning lists of codes for one query at a time. This serves small batches, and queries whose candidates are too
//! many.
//!
//! For each list a block fills a table with the query's term for every codeword, and a thread then adds up a whole row.
//! The bank conflicts of its lookups bound it. If the table does not fit or pay, teams work the terms out as they go.

use nearwarp_simt::{Shared, block, kernel, unroll};

use super::Coded;
use super::estimate::{add_dimension, cost_of_sum, estimate_in_list};
use crate::exact::Ranking;
use crate::ivf::ScanLists;
use crate::metric::TEAM;

/// [`ScanLists`] for lists of codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScanCodes {
    pub scan: ScanLists,
    pub coded: Coded,
    /// Where the table of terms starts in shared memory, in bytes; 0 if there is none.
    pub table_start: u32,
}

impl ScanCodes {
    /// A multiprocessor has registers for this many threads, in one block or in two.
    pub const THREADS: u32 = 512;
}

kernel!(pq_scan<A>(ScanCodes), threads: ScanCodes::THREADS, blocks: 1, run: scan);

fn scan(ScanCodes { scan, coded, table_start }: ScanCodes) {
    let ranking = &scan.scan.ranking;
    if table_start == 0 {
        return scan.rank_by_teams(|query, list| move |slot| estimate_in_list(&coded, ranking, query, list, slot));
    }
    let table = TermTable { terms: block::shared().skip(table_start).cast(), coded };
    scan.for_each_part(|shortlist, query, part| {
        // The shortlist's last barrier has ended every read of the old table.
        table.fill(ranking, query, part.list);
        block::sync();
        let estimate = |slot| (cost_of_sum(ranking, slot, table.sum(slot)), slot);
        shortlist.offer_all(part.len, |at| scan.allowed_slot(&part, at).map(estimate), |slot| ranking.ids.of(slot));
    })
}

/// One query's terms in one list, by subspace and then by code.
struct TermTable {
    terms: Shared<f32>,
    coded: Coded,
}

impl TermTable {
    /// A *quad* is the terms of four neighbouring codes. Each thread works on four quads at once, so that their loads
    /// overlap.
    #[inline(always)]
    fn fill(&self, ranking: &Ranking, query: u32, list: u32) {
        let books = &self.coded.books;
        let query = ranking.queries.row(query, ranking.query_quads).cast::<f32>();
        let origin = books.origin(list);
        let subspace_quads = 1 << (books.bits - 2);
        let quads = books.subspaces * subspace_quads;
        let mut first = block::thread();
        while first < quads {
            let own_quads = [0, 1, 2, 3].map(|turn| first + turn * block::threads());
            let mut terms = [[0.0; 4]; 4];
            for within in 0..books.len {
                unroll!(turn in 4 => {
                    let quad = own_quads[turn].min(quads - 1);
                    let subspace = quad >> (books.bits - 2);
                    let dim = subspace * books.len + within;
                    let line = books.book(list, subspace) * books.len + within;
                    let line = books.by_dim.cast::<[f32; 4]>().row(line, subspace_quads);
                    let codewords = line.get(quad & (subspace_quads - 1));
                    let (query, origin) = (query.get(dim), origin.get(dim));
                    unroll!(code in 4 => {
                        let decoded = origin + codewords[code];
                        terms[turn][code] = add_dimension(ranking.metric, query, decoded, terms[turn][code]);
                    });
                });
            }
            unroll!(turn in 4 => {
                if own_quads[turn] < quads {
                    self.terms.cast().set(own_quads[turn], terms[turn]);
                }
            });
            first += 4 * block::threads();
        }
    }

    /// The sum of a slot's terms, in the order in which a team adds them.
    #[inline(always)]
    fn sum(&self, slot: u32) -> f32 {
        let books = &self.coded.books;
        let has_whole_cells = books.bits == 8 && books.subspaces.is_multiple_of(16);
        let sums = if has_whole_cells { self.sums_of_bytes(slot) } else { self.sums_of_bits(slot) };
        ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
    }

    /// The lanes' sums for codes that are bytes, sixteen of which are loaded at once.
    #[inline(always)]
    fn sums_of_bytes(&self, slot: u32) -> [f32; TEAM as usize] {
        let cells = self.coded.codes_of(slot).cast::<[u32; 4]>();
        let len = self.coded.books.subspaces / 16;
        let mut sums = [0.0; TEAM as usize];
        let mut next = cells.get(0);
        for cell in 0..len {
            let codes = next;
            next = cells.get((cell + 1).min(len - 1));
            let terms = self.terms.row(cell, 16 << 8);
            unroll!(at in 16 => { sums[at % 8] += terms.get((at as u32) << 8 | codes[at / 4] >> (at % 4 * 8) & 0xff) });
        }
        sums
    }

    /// The lanes' sums for any codes. Eight codes fill a whole number of bytes.
    #[inline(always)]
    fn sums_of_bits(&self, slot: u32) -> [f32; TEAM as usize] {
        let books = &self.coded.books;
        let bytes = self.coded.codes_of(slot);
        let mut sums = [0.0; TEAM as usize];
        for group in 0..books.subspaces.div_ceil(TEAM) {
            let len = books.bits.min(books.code_bytes() - group * books.bits);
            let mut codes = 0u64;
            unroll!(at in 8 => {
                if (at as u32) < len {
                    codes |= u64::from(bytes.get(group * books.bits + at as u32)) << (8 * at);
                }
            });
            unroll!(lane in 8 => {
                let subspace = group * TEAM + lane as u32;
                if subspace < books.subspaces {
                    let code = (codes >> (lane as u32 * books.bits)) as u32 & ((1 << books.bits) - 1);
                    sums[lane] += self.terms.get(subspace << books.bits | code);
                }
            });
        }
        sums
    }
}

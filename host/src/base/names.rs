//! The text forms of settings, as the command and the Python package take them.

use std::fmt;
use std::str::FromStr;

use super::element::ElementType;
use super::error::{Error, Result};
use super::metric::Metric;
use super::settings::{
    BuildAlgo, CodebookKind, Compression, ExportFormat, IdStorage, KeptRows, SearchAlgo, SegmentedMethod,
};

fn unknown(argument: &'static str, name: &str, known: &[&str]) -> Error {
    let (others, last) = known.split_at(known.len() - 1);
    Error::invalid(argument, format!("`{name}` is not one of {} and {}", others.join(", "), last[0]))
}

/// Each value prints as its first name, and is read from any.
macro_rules! names {
    ($($setting:ident, $argument:literal: { $($value:ident = $name:literal $(| $alias:literal)*),* })*) => {$(
        impl fmt::Display for $setting {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$value => $name),*
                })
            }
        }

        #[doc = concat!("Reads", $(" `", $name, "`",)* ".")]
        impl FromStr for $setting {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name {
                    $($name $(| $alias)* => Ok(Self::$value),)*
                    _ => Err(unknown($argument, name, &[$($name),*])),
                }
            }
        }
    )*};
}

names! {
    Metric, "metric": { L2 = "l2", InnerProduct = "ip", Cosine = "cosine", Hamming = "hamming" }
    ElementType, "storage": {
        F32 = "f32" | "float32", F16 = "f16" | "float16", Bf16 = "bf16" | "bfloat16", I8 = "i8" | "int8", U8 = "u8" | "uint8"
    }
    ExportFormat, "format": { Hnswlib = "hnswlib", Faiss = "faiss" }
    IdStorage, "id_storage": { Device64 = "device64", Device32 = "device32", Host = "host", None = "none" }
    CodebookKind, "codebook_kind": { PerSubspace = "subspace", PerCluster = "cluster" }
    KeptRows, "keep_rows": { None = "none", Device = "device", Host = "host", File = "file" }
    BuildAlgo, "build_algo": { Exact = "exact", Clusters = "clusters", IvfPq = "ivf-pq", NnDescent = "nn-descent" }
    Compression, "compression": { None = "none", Bits8 = "8", Bits4 = "4" }
    SearchAlgo, "algo": {
        SingleCta = "single-cta", MultiCta = "multi-cta", MultiCtaRacing = "multi-cta-racing",
        MultiKernel = "multi-kernel", Scan = "scan"
    }
    SegmentedMethod, "method": {
        Direct = "direct" | "bruteforce", Tiled = "tiled" | "bruteforce-sharemem", Tensor = "tensor", Spatial = "spatial"
    }
}

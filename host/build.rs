//! `cust` always asks the linker for the driver. The `dynamic-driver` feature defines the driver's symbols itself, so it
//! only has to give the linker a library of that name, and an empty linker script will do.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(feature = "dynamic-driver") {
        let folder = env::var("OUT_DIR").map_err(io::Error::other)?;
        fs::write(Path::new(&folder).join("libcuda.so"), "/* The driver is loaded at run time. */\n")?;
        println!("cargo::rustc-link-search=native={folder}");
    }
    Ok(())
}

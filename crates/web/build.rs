//! Embeds the files of `web/` as they are, so that building needs no Node.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=web");
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("web");
    let mut table = String::new();
    for entry in walkdir::WalkDir::new(&root).sort_by_file_name() {
        let path = entry?.into_path();
        if path.is_file() {
            writeln!(table, "({:?}, include_bytes!({path:?})),", path.strip_prefix(&root)?)?;
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("assets.rs"), format!("&[{table}]"))?)
}

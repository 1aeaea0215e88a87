//! Compiles every file in `proto/`, without needing `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = fs::read_dir("proto")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    // Server reflection serves each file's descriptor by itself.
    for file in &files {
        let descriptor = protox::compile([file], ["proto"])?;
        fs::write(
            out.join(file.file_name().unwrap_or_default()).with_extension("bin"),
            descriptor.encode_to_vec(),
        )?;
    }
    tonic_prost_build::configure()
        .btree_map(".")
        .compile_fds(protox::compile(&files, ["proto"])?)?;
    Ok(())
}

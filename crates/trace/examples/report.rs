//! Prints the alignment and the report of some traces as JSON: `cargo run --example report PATH...`.

use sirdar_trace::{Analysis, discover};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths: Vec<_> = std::env::args_os().skip(1).map(Into::into).collect();
    let analysis = Analysis::new(discover(&paths)?.digests(&|_| ())?.ranks, None)?;
    println!("{}", serde_json::to_string(&(&analysis.alignment, analysis.report()))?);
    Ok(())
}

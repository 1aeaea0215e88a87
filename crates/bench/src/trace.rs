//! The trace benchmark.

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, _sirdar: &std::path::Path) -> anyhow::Result<()> {
    anyhow::bail!("this benchmark is not built yet")
}

//! `sirdar crds`.

use serde_json::json;

use crate::output::OutputArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let crds = sirdar_api::crd::all();
    let yaml = serde_saphyr::to_string_multiple(&crds)?;
    args.output.print(&json!({"apiVersion": "v1", "kind": "List", "items": crds}), |_| yaml)
}

//! Results, on stdout: as text for people or as JSON for scripts.

use std::{
    fmt,
    io::{self, Write},
};

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// How to print the result
    #[arg(
        short = 'o',
        long = "output",
        global = true,
        value_enum,
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub format: Format,
}

impl OutputArgs {
    /// Prints `result` as JSON, or else what `text` makes of it.
    pub fn print<T: Serialize, D: fmt::Display>(
        &self,
        result: &T,
        text: impl FnOnce(&T) -> D,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Text => print(text(result)),
            Format::Json => print(serde_json::to_string(result)? + "\n"),
        }
    }
}

/// As `print!`, but a closed pipe is an error to return, not a panic.
pub fn print(text: impl fmt::Display) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    write!(out, "{text}")?;
    Ok(out.flush()?)
}

/// Whether the reader of our output, such as `head`, has had enough.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().len() == 1
        && error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe)
}

/// Text from elsewhere, with its control characters escaped so that it cannot drive the terminal.
pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Aligned columns under a header. An empty cell is shown as a dash.
pub struct Table(String);

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self(header.join("\t") + "\n")
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        let cell = |value: &&dyn fmt::Display| {
            Some(plain(&value.to_string())).filter(|text| !text.is_empty())
        };
        self.0 += &cells
            .iter()
            .map(|value| cell(value).unwrap_or("-".to_owned()))
            .collect::<Vec<_>>()
            .join("\t");
        self.0.push('\n');
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut columns = tabwriter::TabWriter::new(Vec::new()).padding(3);
        columns.write_all(self.0.as_bytes()).map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&columns.into_inner().map_err(|_| fmt::Error)?))
    }
}

//! Tests that need something which not every machine has.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    thread,
};

/// A path in the folder `shared` beside the checkout, which holds other people's real files.
///
/// Without that folder the test is [skipped](skip): `let Some(file) = shared(..) else { return };`
pub fn shared(path: &str) -> Option<PathBuf> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2)?;
    let folder = checkout.with_file_name("shared");
    if !folder.is_dir() {
        skip(&format!("{} does not exist", folder.display()));
        return None;
    }
    Some(folder.join(path))
}

/// Says that this test is skipped, or fails it if `CI=true`: there, everything must run.
pub fn skip(because: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{because}, and CI may skip nothing");
    let test = thread::current();
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {because}", test.name().unwrap_or("a test"));
}

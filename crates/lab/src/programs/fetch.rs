//! Downloads, checks and unpacks one pinned package of conda-forge.

use std::{
    env,
    fs::{self, File},
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use ureq::tls::{RootCerts, TlsConfig};

use super::FOLDER_VARIABLE;

const CHANNEL: &str = "https://conda.anaconda.org/conda-forge";
const CHANNEL_VARIABLE: &str = "SIRDAR_CONDA_FORGE";

/// There is one terminal, so all downloads draw on it together.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A file of the channel, and the programs that we keep of it.
pub struct Package {
    pub file: &'static str,
    pub sha256: &'static str,
    pub size: u64,
    pub programs: &'static [&'static str],
}

impl Package {
    /// The folder in `cache` that holds the package's programs. It exists whole or not at all.
    pub async fn install(&'static self, cache: PathBuf) -> Result<PathBuf> {
        let folder = cache.join(self.stem());
        if !self.is_in(&folder) {
            // Not one of the runtime's threads, for which it would wait after a Ctrl-C.
            let (done, result) = oneshot::channel();
            thread::spawn(move || done.send(self.fill(&cache)));
            result.await??;
        }
        Ok(folder)
    }

    fn stem(&self) -> &'static str {
        self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.programs.iter().all(|program| folder.join(program).is_file())
    }

    fn fill(&self, cache: &Path) -> Result<()> {
        let unwritable = || {
            format!("cannot write to {}: make room there, or set XDG_CACHE_HOME", cache.display())
        };
        let folder = cache.join(self.stem());
        fs::create_dir_all(cache).with_context(unwritable)?;
        // Labs that start together download once.
        let lock = File::create(folder.with_added_extension("lock")).with_context(unwritable)?;
        lock.lock()?;
        if self.is_in(&folder) {
            return Ok(());
        }

        let channel = env::var(CHANNEL_VARIABLE).unwrap_or_else(|_| CHANNEL.to_owned());
        let url = format!("{}/linux-64/{}", channel.trim_end_matches('/'), self.file);
        let mut archive = tempfile::tempfile_in(cache).with_context(unwritable)?;
        let bar = self.progress_bar()?;
        let downloaded = self.download(&url, &mut archive, &bar);
        bar.finish_and_clear();
        downloaded.map_err(|cause| {
            anyhow!(
                "cannot download {url} ({cause:#}): try again, name a mirror in \
                 {CHANNEL_VARIABLE}, or name a folder with the programs in {FOLDER_VARIABLE}"
            )
        })?;

        let partial = folder.with_added_extension("partial");
        for leftover in [&partial, &folder].into_iter().filter(|path| path.exists()) {
            fs::remove_dir_all(leftover).with_context(unwritable)?;
        }
        fs::create_dir(&partial).with_context(unwritable)?;
        self.unpack(archive, &partial).with_context(unwritable)?;
        fs::rename(&partial, &folder).with_context(unwritable)
    }

    fn progress_bar(&self) -> Result<ProgressBar> {
        let template = "Downloading {msg:36} {bar:24} {bytes:>10} of {total_bytes}";
        let bar = BARS.add(ProgressBar::new(self.size));
        if bar.is_hidden() {
            eprintln!("Downloading {} ({})", self.stem(), HumanBytes(self.size));
        }
        Ok(bar.with_style(ProgressStyle::with_template(template)?).with_message(self.stem()))
    }

    fn download(&self, url: &str, archive: &mut File, bar: &ProgressBar) -> Result<()> {
        #[allow(deprecated, reason = "ring has no post-quantum keys; the checksum guards the file")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crypto);
        let agent = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_recv_response(Some(Duration::from_secs(600)))
            .timeout_recv_body(Some(Duration::from_secs(1800)))
            .build()
            .new_agent();
        let body = agent.get(url).call()?.into_body().into_reader().take(self.size + 1);
        io::copy(&mut bar.wrap_read(body), archive)?;

        archive.rewind()?;
        let mut digest = Sha256::new();
        io::copy(archive, &mut digest)?;
        let found = hex::encode(digest.finalize());
        ensure!(found == self.sha256, "its SHA-256 is {found}, not {}", self.sha256);
        Ok(archive.rewind()?)
    }

    /// A `.conda` file is a zip that holds a `.tar.zst`; older packages are a plain `.tar.bz2`.
    fn unpack(&self, archive: File, folder: &Path) -> Result<()> {
        let archive = BufReader::new(archive);
        if self.file.ends_with(".conda") {
            let mut zip = zip::ZipArchive::new(archive)?;
            let payload = zip.by_name(&format!("pkg-{}.tar.zst", self.stem()))?;
            self.keep_programs(&mut zstd::Decoder::new(payload)?, folder)
        } else {
            self.keep_programs(&mut bzip2::bufread::MultiBzDecoder::new(archive), folder)
        }
    }

    fn keep_programs(&self, tar: &mut dyn Read, folder: &Path) -> Result<()> {
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            let wanted = self.programs.iter().find(|name| path == Path::new("bin").join(name));
            if let Some(name) = wanted {
                entry.unpack(folder.join(name))?;
            }
            if self.is_in(folder) {
                return Ok(());
            }
        }
        Err(anyhow!("{} lacks one of {}", self.file, self.programs.join(", ")))
    }
}

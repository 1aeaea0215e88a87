//! The keys, certificate and token of one control plane. All are new at every start.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use serde_json::json;

/// The files that the API server needs, and what its clients must know.
pub struct Credentials {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub account_signing_key: PathBuf,
    pub account_public_key: PathBuf,
    pub tokens: PathBuf,
    server: SocketAddr,
    certificate_text: String,
    admin_token: String,
}

impl Credentials {
    /// The certificate signs itself and is no CA, since rustls refuses a CA as a server.
    pub fn create(dir: &Path, server: SocketAddr) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let write = |name: &str, text: &str| {
            let path = dir.join(name);
            write_secret(&path, text).map(|()| path)
        };
        let tls = rcgen::generate_simple_self_signed([server.ip().to_string()])?;
        let accounts = KeyPair::generate()?;
        let admin_token = uuid::Uuid::new_v4().simple().to_string();
        Ok(Self {
            certificate: write("tls.crt", &tls.cert.pem())?,
            key: write("tls.key", &tls.signing_key.serialize_pem())?,
            account_signing_key: write("accounts.key", &accounts.serialize_pem())?,
            account_public_key: write("accounts.pub", &accounts.public_key_pem())?,
            tokens: write("tokens.csv", &format!("{admin_token},admin,admin,system:masters\n"))?,
            server,
            certificate_text: tls.cert.pem(),
            admin_token,
        })
    }

    pub fn write_admin_kubeconfig(&self, path: &Path) -> Result<()> {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sirdar-lab",
            "contexts": [{"name": "sirdar-lab", "context": {"cluster": "sirdar-lab", "user": "admin"}}],
            "clusters": [{"name": "sirdar-lab", "cluster": {
                "server": format!("https://{}", self.server),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.certificate_text),
            }}],
            "users": [{"name": "admin", "user": {"token": self.admin_token}}],
        });
        write_secret(path, &format!("{kubeconfig:#}\n"))
    }
}

/// Writes a new file that only its owner can read.
pub fn write_secret(path: &Path, text: &str) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

//! The `env`, `svc` and `ssh` plugins.

use std::{collections::BTreeMap, str::FromStr};

use serde_json::{Value, json};
use sirdar_api::{
    core::{EnvVar, Kind},
    volcano_job::{JOB_NAME, JOB_NAMESPACE},
};
use ssh_key::{Algorithm, LineEnding, PrivateKey, rand_core::OsRng};

use super::{invalid, unsupported};
use crate::{
    draft::Draft,
    job::{Attachment, Invalid, Job, Role},
};

const HOSTS_FOLDER: &str = "/etc/volcano";
const ROOT_SSH_FOLDER: &str = "/root/.ssh";
const SSH_FILES: [&str; 4] = ["id_rsa", "id_rsa.pub", "authorized_keys", "config"];

#[derive(Default)]
pub struct Plugins<'a> {
    env: bool,
    svc: Option<Svc>,
    ssh: Option<Ssh<'a>>,
}

/// Gives each pod a DNS name, and a list of all of them.
struct Svc {
    publish_not_ready: bool,
    network_policy: bool,
    hosts_in_env: bool,
}

/// Lets the pods log in to each other.
struct Ssh<'a> {
    folder: &'a str,
    port: u16,
    /// The user's own private and public key.
    keys: Option<(&'a str, &'a str)>,
}

/// A plugin's arguments, in the forms that Go's flags take: `--name`, `--name=value` and `--name value`.
struct Arguments<'a> {
    field: String,
    values: BTreeMap<&'a str, &'a str>,
}

impl<'a> Arguments<'a> {
    fn read(plugin: &str, words: &'a [String]) -> Self {
        let (mut words, mut values) = (words.iter().peekable(), BTreeMap::new());
        while let Some(word) = words.next() {
            let flag = word.trim_start_matches('-');
            let mut following = || {
                words.next_if(|next| plugin == "ssh" || !next.starts_with('-')).map(String::as_str)
            };
            let (name, value) =
                flag.split_once('=').unwrap_or_else(|| (flag, following().unwrap_or("true")));
            values.insert(name, value);
        }
        Self { field: format!("spec.plugins.{plugin}"), values }
    }

    fn take<T: FromStr>(&mut self, name: &str, default: T) -> Result<T, Invalid> {
        let Some(value) = self.values.remove(name) else { return Ok(default) };
        value
            .to_lowercase()
            .parse()
            .map_err(|_| invalid(&self.field, format_args!("--{name} cannot be {value:.40?}")))
    }

    fn finish(self) -> Result<(), Invalid> {
        match self.values.keys().next() {
            Some(name) => Err(invalid(self.field, format_args!("has no argument --{name:.40}"))),
            None => Ok(()),
        }
    }
}

impl<'a> Plugins<'a> {
    pub fn read(listed: &'a BTreeMap<String, Vec<String>>) -> Result<Self, Invalid> {
        let mut plugins = Self::default();
        for (name, words) in listed {
            let mut arguments = Arguments::read(name, words);
            match name.as_str() {
                "env" => plugins.env = true,
                "svc" => {
                    plugins.svc = Some(Svc {
                        publish_not_ready: arguments.take("publish-not-ready-addresses", false)?,
                        network_policy: !arguments.take("disable-network-policy", false)?,
                        hosts_in_env: arguments.take("inject-hosts-env", true)?,
                    });
                }
                "ssh" => {
                    let mut text = |name| arguments.values.remove(name);
                    let (folder, private, public) = (
                        text("ssh-key-file-path"),
                        text("ssh-private-key"),
                        text("ssh-public-key"),
                    );
                    plugins.ssh = Some(Ssh {
                        folder: folder.unwrap_or(ROOT_SSH_FOLDER),
                        port: arguments.take("ssh-port", 22)?,
                        keys: private.map(|private| (private, public.unwrap_or_default())),
                    });
                }
                _ => return Err(unsupported(arguments.field, "the plugins are env, svc and ssh")),
            }
            arguments.finish()?;
        }
        Ok(plugins)
    }

    pub fn attachments(&self, job: &Job) -> anyhow::Result<Vec<Attachment>> {
        let mut all = self.svc.as_ref().map_or(Vec::new(), |svc| svc.attachments(job));
        all.extend(self.ssh.as_ref().map(|ssh| ssh.secret(job)).transpose()?);
        Ok(all)
    }

    pub fn dress(&self, pod: &mut Draft, job: &Job, role: &Role, index: u16) {
        for mut container in pod.all_containers().filter(|_| self.env) {
            container.set_env("VK_TASK_INDEX", index);
            container.set_env(EnvVar::TASK_INDEX, index);
        }
        if let Some(svc) = &self.svc {
            svc.dress(pod, job, &job.pod_name(role, index));
        }
        if let Some(ssh) = &self.ssh {
            ssh.dress(pod, job);
        }
    }
}

impl Svc {
    fn attachments(&self, job: &Job) -> Vec<Attachment> {
        let mut data = json!({});
        for role in &job.roles {
            let hosts: Vec<_> = hosts(job, role).into_iter().map(|(_, address)| address).collect();
            let [list, count] = host_variables(role);
            data[format!("{}.host", role.name.replace('-', "_"))] = hosts.join("\n").into();
            data[list] = hosts.join(",").into();
            data[count] = hosts.len().to_string().into();
        }
        let (hosts, name) = (json!({"data": data}), &job.meta.name);
        let own = json!({JOB_NAME: name, JOB_NAMESPACE: job.meta.namespace});
        let service = json!({"clusterIP": "None", "selector": own, "publishNotReadyAddresses": self.publish_not_ready});
        let policy = json!({
            "podSelector": {"matchLabels": own},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": own}}]}],
        });
        let named = |kind, spec: Value| Attachment {
            kind,
            name: name.clone(),
            body: json!({"spec": spec}),
            refresh: None,
        };
        let list = Attachment {
            kind: Kind::CONFIG_MAP,
            name: format!("{name}-svc"),
            body: hosts.clone(),
            refresh: Some(hosts),
        };
        let policy = self.network_policy.then(|| named(Kind::NETWORK_POLICY, policy));
        [list, named(Kind::SERVICE, service)].into_iter().chain(policy).collect()
    }

    fn dress(&self, pod: &mut Draft, job: &Job, seat: &str) {
        let name = format!("{}-svc", job.meta.name);
        pod.default_spec("hostname", seat);
        pod.default_spec("subdomain", &job.meta.name);
        pod.add_volume(json!({"name": name, "configMap": {"name": name}}));
        for mut container in pod.all_containers() {
            container.push("volumeMounts", json!({"name": name, "mountPath": HOSTS_FOLDER}));
            for variable in job.roles.iter().flat_map(host_variables).filter(|_| self.hosts_in_env)
            {
                container.set_env_from(
                    &variable,
                    json!({"configMapKeyRef": {"name": name, "key": variable}}),
                );
            }
        }
    }
}

impl Ssh<'_> {
    fn secret(&self, job: &Job) -> anyhow::Result<Attachment> {
        let (private, public) = match self.keys {
            Some((private, public)) => (private.to_owned(), public.to_owned()),
            None => {
                // OpenSSH tells a key's type from its content, so the file keeps the name that images expect.
                let key = PrivateKey::random(&mut OsRng, Algorithm::Ed25519)?;
                (key.to_openssh(LineEnding::LF)?.to_string(), key.public_key().to_openssh()? + "\n")
            }
        };
        let entries = job.roles.iter().flat_map(|role| hosts(job, role));
        let entries = entries.map(|(host, address)| {
            format!("Host {host}\n  HostName {address}\n  Port {}\n", self.port)
        });
        let config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n".to_owned()
            + &entries.collect::<String>();
        let files: Value =
            SSH_FILES.into_iter().zip([&*private, &public, &public, &config]).collect();
        Ok(Attachment {
            kind: Kind::SECRET,
            name: format!("{}-ssh", job.meta.name),
            body: json!({"stringData": files}),
            refresh: Some(json!({"stringData": {"config": config}})),
        })
    }

    fn dress(&self, pod: &mut Draft, job: &Job) {
        let name = format!("{}-ssh", job.meta.name);
        let items = SSH_FILES.map(|file| json!({"key": file, "path": format!(".ssh/{file}")}));
        // The files belong to root, so any other user needs them readable by all.
        let mode = if self.folder == ROOT_SSH_FOLDER { 0o600 } else { 0o644 };
        pod.add_volume(json!({"name": name, "secret": {"secretName": name, "items": items, "defaultMode": mode}}));
        for mut container in pod.all_containers() {
            container.push(
                "volumeMounts",
                json!({"name": name, "mountPath": self.folder, "subPath": ".ssh"}),
            );
        }
    }
}

/// The variables that hold a task's hosts and their number.
fn host_variables(role: &Role) -> [String; 2] {
    ["HOSTS", "NUM"]
        .map(|suffix| format!("VC_{}_{suffix}", role.name.replace('-', "_").to_uppercase()))
}

/// The host name and DNS name of each pod of a task. A template that names its host has only that one.
fn hosts(job: &Job, role: &Role) -> Vec<(String, String)> {
    let template = role.raw.value();
    let given = |field: &str| template["spec"][field].as_str().filter(|name| !name.is_empty());
    let names: Vec<_> = match given("hostname") {
        Some(name) => vec![name.to_owned()],
        None => (0..role.replicas).map(|index| job.pod_name(role, index)).collect(),
    };
    let domain = given("subdomain").unwrap_or(&job.meta.name);
    names.into_iter().map(|name| (name.clone(), format!("{name}.{domain}"))).collect()
}

//! Runs a test again in namespaces and cgroups of its own, where a kubelet can do no harm.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use sirdar_lab::Process;
use sirdar_testkit::{Output, Program, skip};

/// Set inside the sandbox, to the folder that holds the container runtimes.
const RUNTIMES: &str = "SIRDAR_SANDBOX_RUNTIMES";

/// The script of that name beside this file.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kubelet").join(name)
}

/// Proof of being inside the sandbox.
pub struct Sandbox {
    pub runtimes: PathBuf,
}

impl Sandbox {
    /// Inside the sandbox, returns at once. Outside, runs the calling test inside and returns `None`.
    pub async fn enter() -> Option<Self> {
        if let Some(runtimes) = env::var_os(RUNTIMES) {
            assert_eq!(
                std::os::unix::process::parent_id(),
                1,
                "{RUNTIMES} is set outside a sandbox"
            );
            return Some(Self { runtimes: runtimes.into() });
        }
        match prepare().await {
            Ok(runtimes) => run_inside(&runtimes).await,
            Err(why) => skip(&why),
        }
        None
    }
}

/// Fetches all that is needed, since the sandbox has no network, or says what this machine lacks.
async fn prepare() -> Result<PathBuf, String> {
    if !fs::metadata("/proc/self").is_ok_and(|me| me.uid() == 0) {
        return Err("a real kubelet needs root".to_owned());
    }
    if !Path::new("/sys/fs/cgroup/memory").is_dir() {
        return Err("the kubelet's sandbox needs cgroup v1".to_owned());
    }
    let mut probe = Command::new("sh");
    probe.args(["-c", "unshare --net --mount --cgroup ip link add name probe type bridge"]);
    let (probed, fetched) =
        (Output::of(probe).await, Output::of(Command::new(script("fetch-runtimes.sh"))));
    if probed.code != Some(0) {
        return Err(format!("cannot make namespaces: {}", probed.stderr.trim()));
    }
    let fetched = fetched.await;
    if fetched.code != Some(0) {
        return Err(format!("cannot fetch containerd: {}", fetched.stderr.trim()));
    }
    let programs =
        [Program::Etcd, Program::ApiServer, Program::Kubelet, Program::Kubectl, Program::Helm];
    Program::prepare(&programs).await.unwrap();
    Ok(fetched.stdout.trim().into())
}

async fn run_inside(runtimes: &Path) {
    let scratch = tempfile::Builder::new().prefix("sirdar-sandbox-").tempdir().unwrap();
    let cgroups = Cgroups::create(scratch.path().file_name().unwrap().as_ref());
    let mut command = Command::new("sh");
    command.args([
        "-ec",
        r#"while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@""#,
        "sh",
    ]);
    command
        .args(&cgroups.0)
        .args(["--", "unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--cgroup"]);
    command
        .args(["--fork", "--kill-child", "--mount-proc"])
        .arg(script("sandbox.sh"))
        .arg(scratch.path());
    command.arg(env::current_exe().unwrap()).args([
        "--exact",
        thread::current().name().unwrap(),
        "--nocapture",
    ]);
    command.env(RUNTIMES, runtimes);

    let log = scratch.path().join("log");
    let status = Process::spawn(command, &log).unwrap().wait().await.unwrap();
    let log = fs::read_to_string(log).unwrap();
    println!("{log}");
    assert!(status.success() && log.contains(" 1 passed"), "the test failed in its sandbox");
}

/// A cgroup below our own in every v1 hierarchy, so that our limits still bind the pods.
struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    fn create(name: &Path) -> Self {
        let mut made = Self(Vec::new());
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            if controllers.is_empty() {
                continue;
            }
            let parent = PathBuf::from(format!(
                "/sys/fs/cgroup/{}{own}",
                controllers.trim_start_matches("name=")
            ));
            let cgroup = parent.join(name);
            fs::create_dir(&cgroup).unwrap();
            made.0.push(cgroup.clone());
            for setting in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(value) = fs::read(parent.join(setting)) {
                    fs::write(cgroup.join(setting), value).unwrap();
                }
            }
        }
        made
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // A cgroup is busy until the kernel has finished with the last of its processes.
        for _ in 0..100 {
            self.0.retain(|cgroup| remove_cgroup(cgroup).is_err());
            if self.0.is_empty() {
                return;
            }
            thread::sleep(Duration::from_millis(100));
        }
        eprintln!("could not remove {:?}", self.0);
    }
}

fn remove_cgroup(cgroup: &Path) -> std::io::Result<()> {
    for child in
        fs::read_dir(cgroup)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir())
    {
        remove_cgroup(&child)?;
    }
    fs::remove_dir(cgroup)
}

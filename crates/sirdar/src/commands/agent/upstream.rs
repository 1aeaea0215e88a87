//! The flags of `ascend-device-plugin` and `npu-exporter`, so that their command lines keep working.

use std::{
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::bail;
use clap::{Arg, ArgAction, ArgMatches, Command, builder::BoolishValueParser, value_parser};
use sirdar_agent::{Config, HotReset, Mode};

/// Switches that change nothing here: a scheduler's choice is always honoured, and pods always come from a watch.
const IGNORED_SWITCHES: [&str; 8] = [
    "volcanoType",
    "useAscendDocker",
    "enableSlowNode",
    "getPodFromKubelet",
    "checkCachedPods",
    "dealWatchHandler",
    "fdFlag",
    "enableLegacyMetrics",
];
/// Likewise: logs go to stderr, and containers are known from the kubelet.
const IGNORED_VALUES: [&str; 19] = [
    "linkdownTimeout",
    "edgeLogFile",
    "logFile",
    "logLevel",
    "maxAge",
    "maxBackups",
    "containerMode",
    "containerd",
    "endpoint",
    "platform",
    "concurrency",
    "cacheSize",
    "limitIPConn",
    "limitTotalConn",
    "limitIPReq",
    "textMetricsFilePath",
    "poll_interval",
    "profilingTime",
    "hccsBWProfilingTime",
];

/// They are left out of `--help`; the manual lists them.
pub struct Flags(ArgMatches);

fn flags() -> impl Iterator<Item = Arg> {
    let value = |name: &'static str| {
        Arg::new(name).long(name).hide(true).action(ArgAction::Set).allow_negative_numbers(true)
    };
    let switch = move |name| {
        value(name)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
    };
    let number = |name, range| value(name).value_parser(value_parser!(i64).range(range));
    let used = [
        switch("presetVirtualDevice"),
        switch("use310PMixedInsert"),
        switch("autoStowing"),
        switch("useSingleDieMode"),
        switch("enable-healthz"),
        number("hotReset", -1..=2),
        number("shareDevCount", 1..=100),
        number("listWatchPeriod", 3..=1800),
        number("thirdPartyScanDelay", 0..=86_400),
        number("deviceResetTimeout", 10..=600),
        number("updateTime", 1..=60),
        value("healthz-address").value_parser(value_parser!(u16)),
        value("port").value_parser(value_parser!(u16)),
        value("ip").value_parser(value_parser!(IpAddr)),
        value("softShareDevConfigDir"),
    ];
    used.into_iter().chain(IGNORED_SWITCHES.map(switch)).chain(IGNORED_VALUES.map(value))
}

/// Go programs take one dash before a long flag. This gives those of `sirdar agent` their second.
pub fn with_two_dashes(
    arguments: impl Iterator<Item = OsString>,
) -> impl Iterator<Item = OsString> {
    let mut is_agent = false;
    arguments.map(move |argument| {
        is_agent |= argument == "agent";
        let flag = argument.to_str().filter(|_| is_agent).and_then(|text| text.strip_prefix('-'));
        match flag.filter(|flag| flags().any(|known| flag.split('=').next() == known.get_long())) {
            Some(flag) => format!("--{flag}").into(),
            None => argument,
        }
    })
}

impl Flags {
    pub fn apply(&self, config: &mut Config) -> anyhow::Result<()> {
        let seconds = |name, default| {
            self.get::<i64>(name).map_or(default, |it| Duration::from_secs(it.unsigned_abs()))
        };
        let timings = &mut config.timings;
        timings.poll = seconds("listWatchPeriod", timings.poll);
        timings.third_party = seconds("thirdPartyScanDelay", timings.third_party);
        timings.start = seconds("deviceResetTimeout", timings.start);
        timings.telemetry = seconds("updateTime", timings.telemetry);
        config.auto_stowing = self.get("autoStowing").unwrap_or(true);
        config.single_die = self.get("useSingleDieMode").unwrap_or(false);
        config.hot_reset = match self.get::<i64>("hotReset") {
            Some(1) => bail!(
                "-hotReset=1 resets chips under a running job, which Sirdar never does: use --hot-reset"
            ),
            Some(0 | 2) => HotReset::On,
            _ => HotReset::Off,
        };

        let share_dir = self
            .get::<String>("softShareDevConfigDir")
            .filter(|dir| !dir.is_empty())
            .map(PathBuf::from);
        let (preset, mixed) = (
            self.get("presetVirtualDevice").unwrap_or(true),
            self.get("use310PMixedInsert").unwrap_or(false),
        );
        config.mode = match (preset, mixed, self.get::<i64>("shareDevCount").unwrap_or(1)) {
            (true, false, 1) => Mode::Static,
            (false, false, 1) => Mode::Dynamic,
            (true, true, 1) => Mode::MixedCards,
            (true, false, 100) if share_dir.is_some() => Mode::Share,
            (true, false, copies) => Mode::Copies(copies.try_into()?),
            _ => bail!(
                "-presetVirtualDevice=false, -use310PMixedInsert and -shareDevCount exclude each other: keep one"
            ),
        };
        config.soft_share_dir = share_dir.unwrap_or(config.soft_share_dir.clone());

        // The kubelet's probe comes to the pod's address, as it does for MindCluster's agent.
        let probed =
            SocketAddr::from((Ipv4Addr::UNSPECIFIED, self.get("healthz-address").unwrap_or(11251)));
        config.healthz = self.get("enable-healthz").unwrap_or(false).then_some(probed);
        let (ip, port) = (self.get::<IpAddr>("ip"), self.get::<u16>("port"));
        let scraped =
            SocketAddr::new(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.unwrap_or(8082));
        config.metrics = (ip.is_some() || port.is_some()).then_some(scraped);

        let ignored: Vec<_> = IGNORED_SWITCHES
            .into_iter()
            .chain(IGNORED_VALUES)
            .filter(|name| self.0.contains_id(name))
            .collect();
        if !ignored.is_empty() {
            tracing::info!("these flags are accepted and have no effect: {}", ignored.join(", "));
        }
        Ok(())
    }

    fn get<T: Clone + Send + Sync + 'static>(&self, name: &str) -> Option<T> {
        self.0.get_one(name).cloned()
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl clap::Args for Flags {
    /// As in Go, the last of several values counts.
    fn augment_args(command: Command) -> Command {
        command.args(flags()).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    fn config(line: &str) -> Result<Config, String> {
        let arguments = with_two_dashes(
            ["agent"].into_iter().chain(line.split_whitespace()).map(OsString::from),
        );
        let matches = Flags::augment_args(Command::new("agent")).try_get_matches_from(arguments);
        let mut config = Config::new("n");
        Flags(matches.map_err(|cause| cause.to_string())?)
            .apply(&mut config)
            .map_err(|cause| cause.to_string())?;
        Ok(config)
    }

    #[test]
    fn mindclusters_command_lines_mean_what_they_meant() {
        let shipped = "-volcanoType=true -presetVirtualDevice=true -logFile=/var/log/a.log -logLevel=0 \
                       --enable-healthz=true --healthz-address=11251";
        for (line, mode, hot_reset) in [
            (shipped, Mode::Static, HotReset::Off),
            ("-hotReset=2 -volcanoType -presetVirtualDevice=F", Mode::Dynamic, HotReset::On),
            (
                "-hotReset=0 -hotReset -1 -logLevel -1 -shareDevCount 4",
                Mode::Copies(4),
                HotReset::Off,
            ),
            ("-shareDevCount=100 -softShareDevConfigDir=/share", Mode::Share, HotReset::Off),
            ("--use310PMixedInsert", Mode::MixedCards, HotReset::Off),
        ] {
            assert_eq!(
                config(line).map(|config| (config.mode, config.hot_reset)),
                Ok((mode, hot_reset)),
                "{line}"
            );
        }
        assert_eq!(config(shipped).unwrap().healthz, "0.0.0.0:11251".parse().ok());
        assert_eq!(
            config("-ip=192.0.2.1 -containerMode=docker -limitIPReq=20/1").unwrap().metrics,
            "192.0.2.1:8082".parse().ok()
        );
    }

    #[test]
    fn a_bad_flag_is_refused_by_name() {
        for (line, want) in [
            ("-hotReset=1", "never does"),
            ("-listWatchPeriod=2", "listWatchPeriod"),
            ("-autoStowing=perhaps", "autoStowing"),
            ("-presetVirtualDevice=false -shareDevCount=2", "exclude each other"),
        ] {
            let error = config(line).unwrap_err();
            assert!(error.contains(want), "{error}");
        }
    }
}

use sirdar_api::core::Timestamp;

use super::*;
use crate::testing::{DEVICES, annotated, group, in_phase, pod, pod_on};

fn next(previous: Option<&Summary>, group: Option<&PodGroup>, pods: &[Pod], now: i64) -> Summary {
    let pods: Vec<_> = pods.iter().cloned().map(Arc::new).collect();
    summarise(previous, group, &pods, &str::to_uppercase, now)
}

fn running() -> Summary {
    next(None, Some(&group(2)), &[pod(0), pod(1)], 1)
}

/// The summary once a running job of two pods has these instead.
fn then(pods: &[Pod]) -> Summary {
    next(Some(&running()), Some(&group(2)), pods, 2)
}

/// The status, whether the table is complete, and the pods in it.
fn gist(summary: &Summary) -> (Status, bool, String) {
    let mut pods: Vec<_> = rank_table::read(&summary.table.concat())
        .into_iter()
        .flatten()
        .filter_map(|it| it.pod)
        .collect();
    pods.dedup();
    (summary.status, rank_table::is_complete(&summary.table[0]), pods.join(" "))
}

#[test]
fn the_status_follows_the_pods_and_falls_back_on_what_it_was() {
    use {Phase as P, Status::*};
    let not_whole = [Pending, Failed, Complete, Failed];
    for (has_group, phases, want) in [
        (true, &[][..], not_whole),
        (true, &[P::Running], not_whole),
        (true, &[P::Succeeded], not_whole),
        (true, &[P::Running, P::Pending], not_whole),
        (true, &[P::Running, P::Succeeded], [Running; 4]),
        (true, &[P::Succeeded, P::Succeeded], [Complete; 4]),
        (true, &[P::Pending, P::Failed], [Failed; 4]),
        (false, &[P::Running, P::Running], not_whole),
        (false, &[P::Succeeded], [Complete; 4]),
        (false, &[], [Failed, Failed, Complete, Failed]),
    ] {
        let pods: Vec<_> =
            (0..).zip(phases).map(|(rank, phase)| in_phase(pod(rank), *phase)).collect();
        for (status, want) in Status::ALL.into_iter().zip(want) {
            let summary = next(
                Some(&Summary { status, ..running() }),
                has_group.then(|| group(2)).as_ref(),
                &pods,
                2,
            );
            assert_eq!(
                (summary.status, summary.deleted),
                (want, !has_group && pods.is_empty()),
                "{status:?} {phases:?}"
            );
        }
    }
}

#[test]
fn a_replacement_that_runs_before_the_old_pod_goes_takes_its_place() {
    let (old, new) = (pod(1), pod_on("new", 1, 7));
    let both = then(&[pod(0), old.clone(), new.clone()]);
    assert_eq!(gist(&both), (Status::Running, false, String::new()));
    assert!(both.problem.as_ref().unwrap().contains("both have rank 1"));

    let mut leaving = old;
    leaving.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH);
    for pods in [&[pod(0), leaving, new.clone()][..], &[pod(0), new]] {
        let summary = next(Some(&both), Some(&group(2)), pods, 3);
        assert_eq!(
            (gist(&summary), summary.problem),
            ((Status::Running, true, "p0 new".into()), None)
        );
    }
}

#[test]
fn a_backup_counts_only_once_the_pod_that_it_names_is_gone() {
    let marks = [(hot_switch::POD_TYPE, hot_switch::BACKUP), (hot_switch::SOURCE_NAME, "p1")];
    let backup = annotated(pod_on("backup", 1, 7), &marks);
    for phase in [Phase::Pending, Phase::Running, Phase::Failed] {
        assert_eq!(then(&[pod(0), pod(1), in_phase(backup.clone(), phase)]), running());
    }
    let from_nothing = next(None, Some(&group(2)), &[pod(0), backup], 1);
    assert_eq!(gist(&from_nothing), (Status::Running, true, "p0 backup".into()));
}

#[test]
fn an_unparsable_annotation_is_no_allocation_and_says_why_until_it_is_corrected() {
    let broken = [pod(0), annotated(pod(1), &[(DEVICES, "{")])];
    let pending = next(None, Some(&group(2)), &broken, 1);
    assert_eq!(gist(&pending), (Status::Pending, false, String::new()));
    assert!(pending.problem.as_ref().unwrap().contains("device annotation of pod p1"));
    assert_eq!(gist(&then(&broken)), (Status::Failed, false, "p0".into()));
    assert_eq!(next(Some(&pending), Some(&group(2)), &[pod(0), pod(1)], 2), running());
}

#[test]
fn a_job_without_pods_has_an_initializing_table_and_a_deleted_one_keeps_its_last() {
    assert_eq!(then(&[]).table, [rank_table::INITIALIZING]);
    let deleted = next(Some(&running()), None, &[], 2);
    assert_eq!(
        (gist(&deleted), deleted.end_time),
        ((Status::Failed, true, "p0 p1".into()), Some(2))
    );

    let chipless = next(None, Some(&group(1)), &[in_phase(Pod::default(), Phase::Running)], 1);
    assert_eq!((chipless.status, chipless.table.concat()), (Status::Running, String::new()));
    assert_eq!(next(Some(&chipless), None, &[], 2).table, [rank_table::INITIALIZING]);
}

#[test]
fn the_master_and_the_switches_follow_each_complete_table() {
    let moved = annotated(pod_on("p0", 0, 7), &[("isSharedTor", "1"), ("sharedTorIp", "10.9.0.1")]);
    assert_eq!(then(&[pod(1)]).rendezvous.unwrap().master, "10.0.0.0");
    let want = Rendezvous { master: "10.0.0.7".into(), shared_switches: r#"["10.9.0.1"]"#.into() };
    assert_eq!(then(&[moved, pod(1)]).rendezvous, Some(want));
}

#[test]
fn the_size_of_a_job_is_judged_afresh_each_time() {
    let three = [pod(0), pod(1), pod(2)];
    assert_eq!(gist(&then(&three)), (Status::Running, true, "p0 p1 p2".into()));
    assert_eq!(
        gist(&then(&[annotated(pod(0), &[(MIN_AVAILABLE, "3")]), pod(1)])),
        (Status::Failed, false, "p0 p1".into())
    );
    assert_eq!(
        gist(&next(Some(&running()), Some(&group(3)), &three, 2)),
        (Status::Running, true, "p0 p1 p2".into())
    );
}

#[test]
fn a_chipless_leader_counts_but_is_not_listed() {
    let mut leader = in_phase(Pod::default(), Phase::Running);
    leader = annotated(leader, &[(assignment::RANK, "0")]);
    assert_eq!(
        gist(&next(None, Some(&group(3)), &[leader, pod(0), pod(1)], 1)),
        (Status::Running, true, "p0 p1".into())
    );
}

#[test]
fn the_users_id_comes_from_the_group_before_a_pod() {
    let (mut labelled, mut member) = (group(1), pod(0));
    member.metadata.labels = [("custom-job-id", "of-pod")].into_iter().collect();
    assert_eq!(next(None, Some(&labelled), std::slice::from_ref(&member), 1).sid, "of-pod");
    labelled.metadata.labels =
        [("customJobKey", "k"), ("k", "named"), ("custom-job-id", "plain")].into_iter().collect();
    assert_eq!(next(None, Some(&labelled), &[member], 1).sid, "named");
    assert_eq!(running().sid, "u");
}

#[test]
fn whatever_happens_a_second_look_changes_nothing_and_a_complete_table_has_each_rank_once() {
    for seed in 0..60 {
        let (mut random, mut summary) = (fastrand::Rng::with_seed(seed), running());
        for now in 2..30 {
            let mut pods = Vec::new();
            for index in 0..random.u32(..5) {
                let rank = if random.u8(..8) == 0 { random.u32(..5) } else { index };
                let phase = [Phase::Pending, Phase::Failed, Phase::Succeeded]
                    .get(random.usize(..12))
                    .copied();
                pods.push(in_phase(
                    pod_on(&format!("p{index}"), rank, index),
                    phase.unwrap_or(Phase::Running),
                ));
            }
            let group = (random.u8(..6) > 0).then(|| group(random.u32(..4)));
            summary = next(Some(&summary), group.as_ref(), &pods, now);
            assert_eq!(
                next(Some(&summary), group.as_ref(), &pods, now + 100),
                summary,
                "seed {seed} at {now}"
            );
            assert_eq!(summary.time, 1);
            if rank_table::is_complete(&summary.table[0]) {
                let ranks = rank_table::read(&summary.table[0]).unwrap();
                assert!(
                    (0..).zip(&ranks).all(|(rank, placed)| placed.rank == rank),
                    "seed {seed} at {now}"
                );
            }
        }
    }
}

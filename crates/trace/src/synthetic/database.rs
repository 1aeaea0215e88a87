//! Writes a simulated recording as Ascend's SQLite export.

use std::{collections::HashMap, path::Path};

use rusqlite::{Connection, Result, params};

use super::{
    run::{KERNELS, Recording, Task, What},
    text::{LAUNCH, OPERATOR},
};

const SCHEMA: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    BEGIN;
    CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
    CREATE TABLE RANK_DEVICE_MAP (rankId INTEGER, deviceId INTEGER);
    CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);
    CREATE TABLE PYTORCH_API (startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER, name INTEGER, type INTEGER);
    CREATE TABLE CONNECTION_IDS (id INTEGER, connectionId INTEGER);
    CREATE TABLE CANN_API (startNs INTEGER, endNs INTEGER, globalTid INTEGER, connectionId INTEGER PRIMARY KEY, name INTEGER);
    CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER, globalTaskId INTEGER, taskType INTEGER, streamId INTEGER);
    CREATE TABLE COMPUTE_TASK_INFO (name INTEGER, globalTaskId INTEGER PRIMARY KEY);
    CREATE TABLE COMMUNICATION_OP (opName INTEGER, startNs INTEGER, endNs INTEGER, connectionId INTEGER, groupName INTEGER, count NUMERIC);
    CREATE TABLE AICORE_FREQ (deviceId INTEGER, timestampNs NUMERIC, freq INTEGER);
";

pub fn write(path: &Path, recording: &Recording<'_>) -> Result<()> {
    let database = Connection::open(path)?;
    database.execute_batch(SCHEMA)?;
    let insert = |table: &str, values: &[i64]| {
        let sql = format!("INSERT INTO {table} VALUES (?{})", ", ?".repeat(values.len() - 1));
        database.prepare_cached(&sql)?.execute(rusqlite::params_from_iter(values))
    };
    let mut strings = HashMap::new();
    let mut string = |text: &str| {
        let next = strings.len() as i64;
        *strings.entry(text.to_owned()).or_insert(next)
    };
    let (device, thread) =
        (recording.device.into(), i64::from(recording.pid) << 32 | i64::from(recording.pid));
    insert("RANK_DEVICE_MAP", &[recording.rank.into(), device])?;
    for (id, &Task { start, end, what }) in (0..).zip(recording.tasks) {
        let operator = match what {
            What::Step(step) => {
                insert("STEP_TIME", &[step.into(), start, end])?;
                insert("AICORE_FREQ", &[device, start, 1800])?;
                insert(
                    "PYTORCH_API",
                    &[start, end, thread, -1, string(&format!("ProfilerStep#{step}")), 50001],
                )?;
                continue;
            }
            What::Kernel(kernel) => {
                insert("TASK", &[start, end, device, id, id, string("KERNEL_AICORE"), 2])?;
                insert("COMPUTE_TASK_INFO", &[string(KERNELS[kernel].1), id])?;
                KERNELS[kernel].0
            }
            What::Call { op, group, number, count } => {
                let group = &recording.groups[group];
                insert(
                    "COMMUNICATION_OP",
                    &[
                        string(&group.call_name(op, number)),
                        start,
                        end,
                        id,
                        string(&group.name),
                        count.into(),
                    ],
                )?;
                "c10d::collective"
            }
        };
        insert(
            "PYTORCH_API",
            &[
                start - OPERATOR.0,
                start - OPERATOR.0 + OPERATOR.1,
                thread,
                id,
                string(operator),
                50001,
            ],
        )?;
        insert("CONNECTION_IDS", &[id, id])?;
        insert(
            "CANN_API",
            &[start - LAUNCH.0, start - LAUNCH.0 + LAUNCH.1, thread, id, string("launch")],
        )?;
    }
    for (text, id) in strings {
        database
            .prepare_cached("INSERT INTO STRING_IDS VALUES (?, ?)")?
            .execute(params![id, text])?;
    }
    database.execute_batch("COMMIT")
}

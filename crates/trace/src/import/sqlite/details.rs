//! The parts of a database that only a viewer needs: counters and arguments.

use rusqlite::{Connection, OptionalExtension, types::ValueRef};
use serde_json::{Map, Value};

use super::{Builder, Origin, Strings, TABLES, TASK, Tables, integer, time};

/// A table of samples, its column of values, and the columns that tell its series apart.
const COUNTERS: [(&str, &str, [&str; 2]); 11] = [
    ("AICORE_FREQ", "freq", ["", ""]),
    ("NPU_MEM", "hbm", ["", "type"]),
    ("HBM", "bandwidth", ["hbmId", "type"]),
    ("LLC", "hitRate", ["llcId", "mode"]),
    ("LLC", "throughput", ["llcId", "mode"]),
    ("SOC_BANDWIDTH_LEVEL", "l2BufferBwLevel", ["", ""]),
    ("SOC_BANDWIDTH_LEVEL", "mataBwLevel", ["", ""]),
    ("ACC_PMU", "readBwLevel", ["accId", ""]),
    ("ACC_PMU", "writeBwLevel", ["accId", ""]),
    ("ACC_PMU", "readOstLevel", ["accId", ""]),
    ("ACC_PMU", "writeOstLevel", ["accId", ""]),
];

/// Columns that a slice shows already, or that only join tables.
const SHOWN: [&str; 7] = ["startNs", "endNs", "name", "opName", "message", "globalTid", "depth"];

pub(super) fn counters(
    tables: &Tables<'_>,
    strings: &Strings,
    builder: &mut Builder<'_>,
) -> Result<(), String> {
    if !builder.keeps_all() {
        let mut sampled = COUNTERS.map(|(table, ..)| table).to_vec();
        sampled.dedup();
        return sampled.into_iter().try_for_each(|table| {
            tables.scan(table, ["timestampNs"], |_, [at]| {
                time(at).into_iter().for_each(|at| builder.saw(at))
            })
        });
    }
    for (table, column, [unit, kind]) in COUNTERS {
        tables.scan(table, ["timestampNs", column, unit, kind], |_, [at, value, unit, kind]| {
            let value = value.as_f64().ok().or(integer(value).map(|value| value as f64));
            let (Some(at), Some(value)) = (time(at), value) else { return };
            let lane = builder.lane(table, "0");
            let draft = &mut builder.drafts[lane as usize];
            "NPU".clone_into(&mut draft.label);
            draft.order.0 = 2;
            let unit = integer(unit).map(|unit| unit.to_string()).unwrap_or_default();
            let name = [table, &unit, &builder.names[strings.get(kind)], column];
            let name =
                name.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
            builder.sample(lane, &name, at, value);
        })?;
    }
    Ok(())
}

/// The other columns of a slice's row and, for a task, of the rows that describe it.
pub fn arguments(connection: &Connection, origin: Origin) -> rusqlite::Result<Map<String, Value>> {
    let mut arguments = Map::new();
    add_row(connection, TABLES[origin.part()], "rowid", origin.position() as i64, &mut arguments)?;
    if let Some(task) =
        arguments.get("globalTaskId").and_then(Value::as_i64).filter(|_| origin.part() == TASK)
    {
        for table in ["COMPUTE_TASK_INFO", "COMMUNICATION_TASK_INFO"] {
            if connection.table_exists(None, table)? {
                add_row(connection, table, "globalTaskId", task, &mut arguments)?;
            }
        }
    }
    Ok(arguments)
}

fn add_row(
    connection: &Connection,
    table: &str,
    key: &str,
    id: i64,
    into: &mut Map<String, Value>,
) -> rusqlite::Result<()> {
    let mut statement =
        connection.prepare_cached(&format!("SELECT * FROM {table} WHERE {key} = ?"))?;
    let columns: Vec<_> = statement.column_names().map(str::to_owned).collect();
    let mut rows = statement.query([id])?;
    let Some(row) = rows.next()? else { return Ok(()) };
    for (index, column) in
        columns.into_iter().enumerate().filter(|(_, column)| !SHOWN.contains(&column.as_str()))
    {
        let value = match row.get_ref(index)? {
            ValueRef::Integer(number) => {
                meaning(connection, &column, number).map_or(number.into(), Value::from)
            }
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Null | ValueRef::Blob(_) => continue,
        };
        into.insert(column, value);
    }
    Ok(())
}

/// The text that a number stands for, in the columns that hold ids.
fn meaning(connection: &Connection, column: &str, id: i64) -> Option<String> {
    let (text, table) = match column {
        "type" => ("name", "ENUM_API_TYPE"),
        "dataType" => ("name", "ENUM_HCCL_DATA_TYPE"),
        "linkType" => ("name", "ENUM_HCCL_LINK_TYPE"),
        "transportType" => ("name", "ENUM_HCCL_TRANSPORT_TYPE"),
        "taskType" | "opType" | "algType" | "groupName" | "attrInfo" => ("value", "STRING_IDS"),
        _ if column.starts_with("input") || column.starts_with("output") => ("value", "STRING_IDS"),
        _ => return None,
    };
    let mut statement =
        connection.prepare_cached(&format!("SELECT {text} FROM {table} WHERE id = ?")).ok()?;
    statement.query_row([id], |row| row.get(0)).optional().ok()?
}

//! Imports Ascend's SQLite export. Any table may be absent, and columns vary by version.

mod details;

use std::{
    fmt::Write,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use rusqlite::{Connection, OpenFlags, types::ValueRef};
use tempfile::NamedTempFile;

pub use self::details::arguments;
use super::{Builder, Origin, classify::carries_out_collective, lanes::Row};
use crate::{
    Collective, Error, Flow, Kind, Name, Point, Result, Role, Step,
    collective::hccl_hash,
    discover::file_name,
    input,
    time::{EARLIEST, LATEST},
};

/// The tables that slices come from. An [`Origin`] holds an index into this.
const TABLES: [&str; 6] =
    ["PYTORCH_API", "CANN_API", "OSRT_API", "MSTX_EVENTS", "TASK", "COMMUNICATION_OP"];
const TASK: usize = 4;
const COMMUNICATION_OP: usize = 5;

const OPERATOR_TYPE: i64 = 50001;
const FRAME_TYPE: i64 = 50003;

#[derive(Debug)]
pub enum Database {
    Plain(PathBuf),
    /// SQLite needs to seek, so a gzipped database is unpacked into the temporary folder.
    Unpacked(NamedTempFile),
}

pub fn is_database(path: &Path) -> io::Result<bool> {
    const MAGIC: &[u8] = b"SQLite format 3\0";
    let mut start = Vec::new();
    // A pipe can be read only once, and a broken gzip stream is for the JSON reader to report.
    Ok(path.is_file()
        && input::open(path, &|_| ())?.take(16).read_to_end(&mut start).is_ok()
        && start == MAGIC)
}

pub fn import(path: &Path, builder: &mut Builder<'_>) -> Result<Database> {
    let database = Database::at(path).map_err(Error::reading(path))?;
    let connection = database.connect().map_err(|error| Error::not_a_trace(path, error))?;
    let tables = Tables::of(&connection).map_err(|error| Error::not_a_trace(path, error))?;
    if !TABLES.iter().any(|table| tables.has(table, "startNs")) {
        return Err(Error::not_a_trace(
            path,
            "this database has none of the Ascend profiler's timeline tables",
        ));
    }
    let (strings, launches, problems) = Default::default();
    let mut importer = Importer { tables: &tables, builder, strings, launches, problems };
    importer.run();
    let problems = importer.problems;
    let about = &mut builder.about;
    about.warnings.extend(problems.iter().map(|problem| format!("{}: {problem}", file_name(path))));
    if path
        .with_file_name(format!("{}-wal", file_name(path)))
        .metadata()
        .is_ok_and(|log| log.len() > 0)
    {
        about
            .warnings
            .push(format!("{}: changes in its write-ahead log were not read", file_name(path)));
    }
    let numbered = || file_name(path).strip_suffix(".db")?.split_once("_profiler_")?.1.parse().ok();
    about.stated_rank = about.stated_rank.or_else(numbered);
    Ok(database)
}

impl Database {
    fn at(path: &Path) -> io::Result<Self> {
        if !input::is_gzip(path)? {
            return Ok(Self::Plain(path.to_owned()));
        }
        let mut unpacked = NamedTempFile::new()?;
        io::copy(&mut input::open(path, &|_| ())?, &mut unpacked)?;
        Ok(Self::Unpacked(unpacked))
    }

    /// Opens it as immutable, so that SQLite creates no lock, journal or log beside it.
    pub fn connect(&self) -> rusqlite::Result<Connection> {
        let path = match self {
            Self::Plain(path) => path,
            Self::Unpacked(file) => file.path(),
        };
        let mut uri = "file:".to_owned();
        path.as_os_str().as_bytes().iter().for_each(|byte| _ = write!(uri, "%{byte:02x}"));
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(uri + "?immutable=1", flags)?;
        // Despite its name, the second setting is what lets SQLite read a file that is cut off.
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA writable_schema = ON")?;
        Ok(connection)
    }
}

/// The columns of each table.
struct Tables<'a> {
    connection: &'a Connection,
    columns: Vec<(String, String)>,
}

impl<'a> Tables<'a> {
    fn of(connection: &'a Connection) -> rusqlite::Result<Self> {
        let sql = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'";
        let columns = connection
            .prepare(sql)?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        Ok(Self { connection, columns })
    }

    fn has(&self, table: &str, column: &str) -> bool {
        self.columns.iter().any(|(t, c)| t == table && c == column)
    }

    /// Gives `each` the row id and the named columns of every row, null where a column is absent.
    fn scan<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        mut each: impl FnMut(u64, [ValueRef<'_>; N]),
    ) -> Result<(), String> {
        if !self.has(table, columns[0]) {
            return Ok(());
        }
        let list =
            columns.map(|column| if self.has(table, column) { column } else { "NULL" }).join(", ");
        let mut read = || {
            let mut statement =
                self.connection.prepare(&format!("SELECT rowid, {list} FROM {table}"))?;
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                let cell = |index| row.get_ref(index).unwrap_or(ValueRef::Null);
                each(
                    integer(cell(0)).unwrap_or(0) as u64,
                    std::array::from_fn(|index| cell(index + 1)),
                );
            }
            Ok(())
        };
        read().map_err(|error: rusqlite::Error| {
            format!("the rest of table {table} is lost ({error})")
        })
    }
}

/// Some versions store integers as text.
fn integer(cell: ValueRef<'_>) -> Option<i64> {
    match cell {
        ValueRef::Integer(value) => Some(value),
        ValueRef::Text(_) => cell.as_str().ok()?.parse().ok(),
        _ => None,
    }
}

fn time(cell: ValueRef<'_>) -> Option<i64> {
    integer(cell).filter(|time| (EARLIEST..=LATEST).contains(time))
}

fn small(cell: ValueRef<'_>) -> Option<u32> {
    integer(cell)?.try_into().ok()
}

/// The texts of `STRING_IDS`.
#[derive(Default)]
struct Strings(HashMap<i64, Name>);

impl Strings {
    fn get(&self, cell: ValueRef<'_>) -> Name {
        integer(cell).and_then(|id| self.0.get(&id)).copied().unwrap_or_default()
    }
}

struct Importer<'a, 'k> {
    tables: &'a Tables<'a>,
    builder: &'a mut Builder<'k>,
    strings: Strings,
    /// By connection id: the host calls that launched a device task, each with its flow's category.
    launches: HashMap<i64, Vec<(Name, Point)>>,
    problems: Vec<String>,
}

impl Importer<'_, '_> {
    fn run(&mut self) {
        let results = [
            self.strings(),
            self.identity(),
            self.host_calls(0, "name", "Python", Role::Framework),
            self.host_calls(1, "name", "CANN", Role::Runtime),
            self.host_calls(2, "name", "OS Runtime", Role::System),
            self.host_calls(3, "message", "MSTX", Role::Markers),
            self.collectives(),
            self.tasks(),
            self.steps(),
            details::counters(self.tables, &self.strings, self.builder),
        ];
        self.problems.extend(results.into_iter().filter_map(Result::err));
    }

    fn strings(&mut self) -> Result<(), String> {
        self.tables.scan("STRING_IDS", ["id", "value"], |_, [id, value]| {
            let name = self
                .builder
                .names
                .intern(&String::from_utf8_lossy(value.as_bytes().unwrap_or_default()));
            self.strings.0.extend(integer(id).map(|id| (id, name)));
        })
    }

    fn identity(&mut self) -> Result<(), String> {
        let about = &mut self.builder.about;
        self.tables.scan("RANK_DEVICE_MAP", ["rankId", "deviceId"], |_, [rank, device]| {
            about.stated_rank = about.stated_rank.or(small(rank));
            about.device = about.device.or(small(device));
        })?;
        self.tables.scan("HOST_INFO", ["hostName"], |_, [name]| {
            about.host = name.as_str().ok().map(str::to_owned)
        })
    }

    fn steps(&mut self) -> Result<(), String> {
        self.tables.scan("STEP_TIME", ["id", "startNs", "endNs"], |_, [id, start, end]| {
            let step = || Some(Step { number: small(id)?, start: time(start)?, end: time(end)? });
            self.builder.steps.extend(step());
        })
    }

    fn host_calls(
        &mut self,
        table: usize,
        name: &str,
        process: &str,
        role: Role,
    ) -> Result<(), String> {
        let is_framework = role == Role::Framework;
        let mut connections = HashMap::<i64, Vec<i64>>::default();
        if is_framework && self.builder.keeps_all() {
            self.tables.scan("CONNECTION_IDS", ["id", "connectionId"], |_, [id, connection]| {
                connections
                    .entry(integer(id).unwrap_or(-1))
                    .or_default()
                    .extend(integer(connection));
            })?;
        }
        let flow =
            self.builder.names.intern(if is_framework { "async_npu" } else { "HostToDevice" });
        let mut lanes = HashMap::default();
        let (tables, columns) =
            (self.tables, ["startNs", "endNs", "globalTid", name, "type", "connectionId"]);
        tables.scan(
            TABLES[table],
            columns,
            |id, [start, end, thread, name, call_type, connection]| {
                let name = self.strings.get(name);
                let kind = match integer(call_type) {
                    _ if !is_framework => Kind::Other,
                    Some(FRAME_TYPE) => Kind::Frame,
                    _ if self.builder.names[name].starts_with("ProfilerStep#") => Kind::Step,
                    Some(OPERATOR_TYPE) => Kind::Operator,
                    _ => Kind::Other,
                };
                let Some(row) = self.row(start, end, name, kind, Origin::new(table, id)) else {
                    return;
                };
                let thread = integer(thread).unwrap_or(0);
                let lane = *lanes.entry(thread).or_insert_with(|| {
                    let label = format!("Thread {}", thread as u32);
                    self.lane(
                        [&thread.to_string(), TABLES[table]],
                        [process, &label],
                        role,
                        (table as i64, 0),
                        None,
                    )
                });
                self.builder.push(lane, row);
                let launched = match integer(connection).filter(|_| self.builder.keeps_all()) {
                    Some(id) if kind == Kind::Operator => {
                        connections.remove(&id).unwrap_or_default()
                    }
                    Some(id) if role == Role::Runtime => vec![id],
                    _ => return,
                };
                for id in launched {
                    self.launches
                        .entry(id)
                        .or_default()
                        .push((flow, Point { time: row.start, lane }));
                }
            },
        )
    }

    fn collectives(&mut self) -> Result<(), String> {
        let mut lanes = HashMap::default();
        let tables = self.tables;
        let columns =
            ["startNs", "endNs", "opName", "groupName", "count", "connectionId", "deviceId"];
        tables.scan(
            TABLES[COMMUNICATION_OP],
            columns,
            |id, [start, end, name, group, count, connection, device]| {
                let (name, group) = (self.strings.get(name), self.strings.get(group));
                let origin = Origin::new(COMMUNICATION_OP, id);
                let Some(row) = self.row(start, end, name, Kind::Collective, origin) else {
                    return;
                };
                let count = integer(count).map(|count| count.to_string());
                let call = Collective::hccl(&self.builder.names[name])
                    .sized(count.as_deref().map(str::as_bytes));
                self.builder.calls.insert(origin, call);
                let lane = *lanes.entry((group, small(device))).or_insert_with(|| {
                    let group = self.builder.names[group].to_owned();
                    let tid = format!("{}:{}", small(device).unwrap_or(0), hccl_hash(&group));
                    let label = format!("Group {group} Communication");
                    self.lane(
                        ["HCCL", &tid],
                        ["HCCL", &label],
                        Role::Collectives,
                        (1, 0),
                        small(device),
                    )
                });
                self.launched(lane, row, connection);
            },
        )
    }

    fn tasks(&mut self) -> Result<(), String> {
        let mut named = HashMap::default();
        for (table, kind) in
            [("COMPUTE_TASK_INFO", Kind::Kernel), ("COMMUNICATION_SCHEDULE_TASK_INFO", Kind::Task)]
        {
            let scanned = self.tables.scan(table, ["globalTaskId", "name"], |_, [task, name]| {
                let name = self.strings.get(name);
                let kind = if carries_out_collective(self.builder.names[name].as_bytes()) {
                    Kind::Task
                } else {
                    kind
                };
                named.insert(integer(task), (name, kind));
            });
            self.problems.extend(scanned.err());
        }
        let mut lanes = HashMap::default();
        let tables = self.tables;
        let columns = [
            "startNs",
            "endNs",
            "globalTaskId",
            "taskType",
            "deviceId",
            "streamId",
            "connectionId",
        ];
        tables.scan(
            TABLES[TASK],
            columns,
            |id, [start, end, task, task_type, device, stream, connection]| {
                let (name, kind) = named
                    .get(&integer(task))
                    .copied()
                    .unwrap_or((self.strings.get(task_type), Kind::Task));
                let Some(row) = self.row(start, end, name, kind, Origin::new(TASK, id)) else {
                    return;
                };
                let (device, stream) = (small(device), integer(stream).unwrap_or(0));
                let lane = *lanes.entry((device, stream)).or_insert_with(|| {
                    let (tid, label) =
                        (format!("{}:{stream}", device.unwrap_or(0)), format!("Stream {stream}"));
                    self.lane(
                        ["Ascend Hardware", &tid],
                        ["Ascend Hardware", &label],
                        Role::Stream,
                        (0, stream),
                        device,
                    )
                });
                self.launched(lane, row, connection);
            },
        )
    }

    /// Counts a slice, and returns it if it is to be kept.
    fn row(
        &mut self,
        start: ValueRef<'_>,
        end: ValueRef<'_>,
        name: Name,
        kind: Kind,
        origin: Origin,
    ) -> Option<Row> {
        let Some(start) = time(start) else {
            let problem =
                format!("rows of {} with no usable start were skipped", TABLES[origin.part()]);
            self.problems.extend((!self.problems.contains(&problem)).then_some(problem));
            return None;
        };
        let duration = time(end).map_or(0, |end| (end - start).max(EARLIEST));
        self.builder.count(start, duration);
        let is_work = self.builder.is_work(kind) && kind != Kind::Operator;
        let keep = is_work || self.builder.keeps_name(|wanted| &self.builder.names[name] == wanted);
        keep.then_some(Row { start, duration, name, category: Name::default(), kind, origin })
    }

    /// Adds a device's slice. The first with a connection id gets the arrows from its launches.
    fn launched(&mut self, lane: u32, row: Row, connection: ValueRef<'_>) {
        self.builder.push(lane, row);
        let launches =
            integer(connection).and_then(|id| self.launches.remove(&id)).unwrap_or_default();
        let to = Point { time: row.start, lane };
        self.builder.flows.extend(launches.into_iter().map(|(category, from)| Flow {
            category,
            from,
            to,
        }));
    }

    fn lane(
        &mut self,
        ids: [&str; 2],
        names: [&str; 2],
        role: Role,
        order: (i64, i64),
        device: Option<u32>,
    ) -> u32 {
        let number = self.builder.lane(ids[0], ids[1]);
        let draft = &mut self.builder.drafts[number as usize];
        [draft.lane.process, draft.lane.thread] = names.map(str::to_owned);
        (draft.lane.role, draft.lane.device, draft.order) = (role, device, order);
        number
    }
}

//! The values of `JobUniverse`.

/// The usual one, with or without a container.
pub const VANILLA: i64 = 5;
/// The same as [`LOCAL`], on one machine.
pub const SCHEDULER: i64 = 7;
/// Several nodes that start together.
pub const PARALLEL: i64 = 11;
/// In the submit directory, with no transfer.
pub const LOCAL: i64 = 12;

/// What `$(Node)` expands to in the parallel universe, until a node is started.
pub const NODE: &str = "#pArAlLeLnOdE#";

/// Whether its jobs run in the submit directory, and take no slot.
pub(crate) fn is_local(universe: Option<i64>) -> bool {
    matches!(universe, Some(LOCAL | SCHEDULER))
}

/// A universe's number, and the attribute that it sets to true.
pub(crate) fn named(name: &str) -> Result<(i64, Option<&'static str>), String> {
    match &*name.to_ascii_lowercase() {
        "vanilla" | "5" => Ok((VANILLA, None)),
        "docker" => Ok((VANILLA, Some("WantDocker"))),
        "container" => Ok((VANILLA, Some("WantContainer"))),
        "parallel" | "11" => Ok((PARALLEL, None)),
        "local" | "12" => Ok((LOCAL, None)),
        "scheduler" | "7" => Ok((SCHEDULER, None)),
        _ => Err(format!("`{name}` is not supported: write vanilla, local, scheduler, container, docker or parallel")),
    }
}

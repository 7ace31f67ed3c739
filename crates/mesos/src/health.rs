//! A `HealthCheck`.

use std::{num::NonZeroU16, time::Duration};

use jobcell_core::{Endpoint, Health, Span, Text};

use crate::{Result, message::Message, task};

pub fn translate(check: &mut Message) -> Result<Health> {
    let mut health = Health::default();
    let mut seconds = |field, usual| {
        let time = Duration::try_from_secs_f64(check.number(field)?.unwrap_or(usual));
        time.map(|time| Some(Span(time))).map_err(|_| check.refuse(field, "is too long"))
    };
    let shortest = Some(Span(Duration::from_millis(10)));
    health.delay = seconds("delay_seconds", 15.0)?;
    health.interval = seconds("interval_seconds", 10.0)?.max(shortest);
    health.start_period = seconds("grace_period_seconds", 10.0)?;
    // To Mesos, zero is no limit.
    let timeout = seconds("timeout_seconds", 20.0)?.filter(|limit| !limit.0.is_zero());
    health.timeout = timeout.or(Some(Span(Duration::from_hours(24 * 365)))).max(shortest);
    health.retries = Some(check.whole("consecutive_failures")?.unwrap_or(3).max(1));

    health.command = check.inner("command", command)?.unwrap_or_default();
    health.http = check.inner("http", |http| {
        http.only("scheme", "http")?;
        let path = http.text("path")?.unwrap_or_default();
        endpoint(http, &format!("/{}", path.strip_prefix('/').unwrap_or(&path)))
    })?;
    health.tcp = check.inner("tcp", |tcp| endpoint(tcp, ""))?;
    let kinds =
        [("COMMAND", !health.command.is_empty()), ("HTTP", health.http.is_some()), ("TCP", health.tcp.is_some())];
    match kinds.iter().filter(|(_, is_given)| *is_given).collect::<Vec<_>>()[..] {
        [(kind, _)] => check.only("type", *kind).map(|()| health),
        _ => Err(check.refuse("type", "goes with just one of command, http and tcp")),
    }
}

fn command(command: &mut Message) -> Result<Vec<Text>> {
    let (program, arguments) = task::words(command, false)?;
    let program = program.ok_or_else(|| command.refuse("value", "is missing"))?;
    let setting = |(name, value): (Text, Text)| Text([name.0, "=".into(), value.0].into_iter().collect());
    let settings: Vec<_> = task::variables(command)?.into_iter().map(setting).collect();
    let env = (!settings.is_empty()).then(|| Text::new("env"));
    Ok(env.into_iter().chain(settings).chain([program]).chain(arguments).collect())
}

fn endpoint(check: &mut Message, path: &str) -> Result<Endpoint> {
    // Both protocols are tried.
    check.ignore(&["protocol"]);
    let port = port(check, "port")?;
    format!("{port}{path}").parse().map_err(|why| check.refuse("path", format_args!("cannot be used: {why}")))
}

pub fn port(message: &mut Message, field: &str) -> Result<NonZeroU16> {
    message.whole(field)?.and_then(NonZeroU16::new).ok_or_else(|| message.refuse(field, "is missing or 0"))
}
